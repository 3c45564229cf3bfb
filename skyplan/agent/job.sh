# shellcheck shell=sh
# What a job shares with the stages: job.sh run SCRIPT ENV_FILE | job.sh masks. launch.sh comes first.
case $1 in
run) run_script "$2" "$3" ;;
masks) mask_list ;;
esac
