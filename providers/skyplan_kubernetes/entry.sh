# shellcheck shell=sh
# The first process of a node. It also reaps what stages and jobs leave behind.
trap 'exit 0' TERM INT
if [ -n "${SKYPLAN_BOOT_FILE:-}" ]; then
    # high_availability: the home has outlived the last container, and says how to set this one up.
    rm -f /skyplan/run/ready
    cat /proc/sys/kernel/random/uuid >"$SKYPLAN_BOOT_FILE"
    (
        for script in "$HOME"/.skyplan/on-boot/*; do
            [ ! -f "$script" ] || sh "$script" || {
                echo "$script failed; skyplan apply resumes from here"
                break
            }
        done
        : >/skyplan/run/ready
    ) &
fi
while :; do
    sleep 3600 &
    wait $!
done
