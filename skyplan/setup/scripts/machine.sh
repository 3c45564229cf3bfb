# shellcheck shell=sh disable=SC2154 # common.sh comes first
# Configures a machine that skyplan made: machine.sh VERB DIGEST ARGUMENTS...
verb=$1 digest=$2
shift 2

wait_for_cloud_init() {
    waited=0
    while [ -d /run/cloud-init ] && [ ! -e /run/cloud-init/result.json ] && [ ! -e /run/cloud-init/disabled ]; do
        [ "$waited" != 0 ] || echo "waiting up to 15 minutes for cloud-init"
        [ "$waited" -lt 900 ] || fail "cloud-init has not finished after 15 minutes: see /var/log/cloud-init-output.log"
        sleep 1
        waited=$((waited + 1))
    done
}

# The account's slice exists already, and is told directly: to reload systemd is slow.
raise_limits() {
    as_root sh -es "$(id -u)" <<'END'
mkdir -p /etc/security/limits.d /etc/systemd/system/user-.slice.d
printf '%s\n' '* - nofile 1048576' 'root - nofile 1048576' '* - nproc unlimited' '* - memlock unlimited' \
    >/etc/security/limits.d/90-skyplan.conf
printf '%s\n' '[Slice]' TasksMax=infinity >/etc/systemd/system/user-.slice.d/90-skyplan.conf
[ ! -d /etc/apt/apt.conf.d ] || echo 'DPkg::Lock::Timeout "600";' >/etc/apt/apt.conf.d/90skyplan
systemctl set-property --runtime "user-$1.slice" TasksMax=infinity || systemctl daemon-reload
END
}

ecc_is() {
    nvidia-smi "--query-gpu=ecc.mode.$1" --format=csv,noheader | grep -q Enabled
}

case $verb in
prepare)
    # Only a whole machine, logged in to in the usual way, is configured.
    if [ -n "$digest" ] && [ -d /run/systemd/system ] && [ "$HOME" = "$(getent passwd "$(id -u)" | cut -d : -f 6)" ]; then
        wait_for_cloud_init
        raise_limits 2>/dev/null || echo "the limits on open files and tasks stay as they are: the account cannot sudo"
    fi
    mark @machine "$digest"
    ;;
ecc)
    # Says "reboot" if the machine must restart before this can be finished.
    asked=$runtime/ecc-asked-in-boot
    if [ -z "$digest" ]; then
        [ ! -f "$asked" ] || { as_root nvidia-smi -e 1 >/dev/null && rm -f "$asked"; } || exit
    elif has nvidia-smi && ecc_is current; then
        if [ -f "$asked" ] && [ "$(cat "$asked")" != "$(boot_id)" ]; then
            fail "ECC is still on after a reboot, so this machine does not let it be turned off"
        fi
        as_root nvidia-smi -e 0 >&2 && private_folder "$runtime" && boot_id >"$asked" && echo reboot
        exit
    fi
    mark @ecc "$digest"
    ;;
boot) boot_id ;;
reboot) sync && as_root reboot ;;
esac
