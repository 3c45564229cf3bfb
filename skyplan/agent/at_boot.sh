# shellcheck shell=sh disable=SC2154 # common.sh comes first
# On a machine that skyplan made, has systemd start the agent after a reboot. Says "yes" if it will.
is_own_machine || exit 0
unit=/etc/systemd/system/skyplan-agent.service
text="[Unit]
Description=skyplan agent
Wants=network-online.target
After=network-online.target remote-fs.target systemd-user-sessions.service

[Service]
User=$(id -un)
Environment=\"PATH=$PATH\" \"SKYPLAN_RUNTIME_DIR=${SKYPLAN_RUNTIME_DIR:-}\"
ExecStart=\"$runtime/agent/run\" boot
Restart=always
RestartSec=5
KillMode=process
LimitNOFILE=1048576
LimitMEMLOCK=infinity
TasksMax=infinity

[Install]
WantedBy=multi-user.target"

# systemd reads a new unit when it is first started, so the slow reload is only for one that has changed.
reload=--no-reload
[ ! -f "$unit" ] || [ "$(cat "$unit")" = "$text" ] || reload=
printf '%s\n' "$text" | as_root tee "$unit" >/dev/null && as_root systemctl enable -q $reload "${unit##*/}" && echo yes
# In this boot the client starts the agent. The unit comes later and stands by, in case all of the agent is killed.
as_root systemd-run -q --on-active=120 systemctl start "${unit##*/}" >/dev/null 2>&1
true
