# shellcheck shell=sh disable=SC2154 # common.sh comes first
# What a machine does for itself at each boot: boot.sh install TEXT | boot.sh run. TEXT is this script.
unit=/etc/systemd/system/skyplan-boot.service

install_unit() {
    text="[Unit]
Description=skyplan's buckets and every_boot stages
Wants=network-online.target
After=network-online.target remote-fs.target systemd-user-sessions.service user@$(id -u).service docker.service

[Service]
User=$(id -un)
Environment=\"PATH=$PATH\" \"SKYPLAN_RUNTIME_DIR=${SKYPLAN_RUNTIME_DIR:-}\"
ExecStart=/bin/sh \"$runtime/boot.sh\" run
RemainAfterExit=yes
KillMode=process
LimitNOFILE=1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target"
    [ "$(cat "$unit" 2>/dev/null)" != "$text" ] || return 0
    printf '%s\n' "$text" | as_root tee "$unit" >/dev/null && as_root systemctl enable -q --no-reload "${unit##*/}"
}

# The boot does not wait for a volume, and a stage that ran without one would write to the boot disk.
wait_for_volumes() {
    awk '/^[^#].*,x-skyplan\.volume=/ { gsub(/\\/, "&0", $2); print $2 }' /etc/fstab | while read -r path; do
        as_root systemctl start "$(systemd-escape -p --suffix=mount "$(printf %b "$path")")" || exit
    done
}

case $1 in
install)
    is_own_machine || exit 0
    private_folder "$runtime" && printf '%s\n' "$2" >"$runtime/boot.$$" && mv -f "$runtime/boot.$$" "$runtime/boot.sh" || exit
    install_unit 2>/dev/null || echo "the account cannot sudo"
    ;;
run)
    wait_for_volumes
    volumes=$?
    [ ! -f "$runtime/on-boot/05-buckets" ] || sh "$runtime/on-boot/05-buckets" || exit
    [ "$volumes" = 0 ] || fail "a volume is not mounted, so the stages wait for skyplan apply"
    [ ! -f "$runtime/on-boot/60-stages" ] || sh "$runtime/on-boot/60-stages" || exit
    [ ! -f "$runtime/on-boot/70-controller" ] || sh "$runtime/on-boot/70-controller"
    ;;
esac
