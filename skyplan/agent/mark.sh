# shellcheck shell=sh
# Records a step as finished: mark.sh NAME DIGEST [EVERY_BOOT]
mark "$1" "$2" "${3:+$(boot_id)}"
