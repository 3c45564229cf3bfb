"""What reconfigures or reboots a machine is run in a container, which stands in for one."""

import subprocess
import threading
import time

import pytest

from skyplan.setup.link import Link
from skyplan.setup.machine import prepare_machine, set_ecc
from skyplan.setup.steps.step import Step
from skyplan.transport.process import ProcessTransport
from skyplan_schemas.errors import SkyplanError
from tests.support.workspace import eventually

pytestmark = pytest.mark.xdist_group("containers")

STAND_INS = {
    "getent": "echo root:x:0:0::/root:/bin/sh",
    "systemctl": 'echo "$@" >> /calls',
    "nvidia-smi": 'case $1 in -e) echo "$2" > /pending ;; *) cat /current ;; esac',
    "reboot": "echo again >> /reboots; wc -l < /reboots > /boot; [ -e /stubborn ] || echo Disabled > /current",
}


@pytest.fixture
def machine(podman):
    (name,) = podman.run("podman", "run", "-d", "--network", "none", "localhost/root:1", "sleep", "600").split()

    class Inside(ProcessTransport):
        def execute(self, argv, *streams):
            return super().execute(podman.command("podman", "exec", "-i", name, *argv), *streams)

        def script(self, text, *rest):
            # Busybox's shell would prefer its own reboot to one on PATH.
            return super().script(f"reboot() {{ /opt/app/reboot; }}\n{text}", *rest)

    script = "mkdir -p /root /opt/app /etc/apt/apt.conf.d; echo Enabled > /current; cd /opt/app\n"
    script += 'while [ $# -gt 0 ]; do printf "#!/bin/sh\\n%s\\n" "$2" > "$1"; chmod +x "$1"; shift 2; done'
    link = Link(0, lambda: Inside({"HOME": "/root", "SKYPLAN_BOOT_FILE": "/boot"}), time.sleep)
    link.run(script, [word for pair in STAND_INS.items() for word in pair]).check("set up")
    yield link
    podman.run("podman", "rm", "-f", "-t", "0", name)


def sh(link, script):
    return link.run(script, []).check(script)


def test_limits_are_raised_after_cloud_init_and_only_on_a_whole_machine(machine):
    step, said = Step("@machine", {"limits": "raised"}), []
    prepare_machine(machine, step, said.append)
    assert (
        sh(machine, "ls /etc/apt/apt.conf.d; test ! -e /etc/security && mkdir -p /run/systemd/system /run/cloud-init")
        == ""
    )
    thread = threading.Thread(target=prepare_machine, args=(machine, step, said.append))
    thread.start()
    eventually(lambda: "cloud-init" in "".join(said))
    sh(machine, "test ! -e /etc/security && touch /run/cloud-init/result.json")
    thread.join()
    written = sh(machine, "cat /etc/security/limits.d/* /etc/systemd/system/*/* /calls")
    assert all(
        text in written for text in ("* - nofile 1048576", "TasksMax=infinity", "user-0.slice TasksMax=infinity")
    )


def test_ecc_costs_one_reboot_and_a_card_that_keeps_it_is_not_rebooted_again(machine):
    step = Step("@ecc", {"disable_ecc": "yes"})
    assert [set_ecc(machine, step, str) for _ in range(2)] == [True, False]
    assert machine.markers() == {"@ecc": step.digest}
    set_ecc(machine, Step("@ecc"), str)
    assert sh(machine, "cat /pending /reboots; echo Enabled > /current; touch /stubborn") == "1\nagain\n"
    for _ in range(2):
        with pytest.raises(SkyplanError, match="still on after a reboot"):
            set_ecc(machine, step, str)
    assert sh(machine, "cat /reboots") == "again\nagain\n"


def test_a_stage_that_uses_apt_waits_for_the_dpkg_lock(workspace, podman):
    hold = (
        "import fcntl, os, sys; os.makedirs('/var/lib/dpkg', exist_ok=True)\n"
        "lock = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(lock, fcntl.LOCK_EX); print(flush=True); input()"
    )
    workspace.spec(podman.top, c={"resources": {"infra": "lab"}, "setup": "echo now apt-get may run"})
    pipe = subprocess.PIPE
    with subprocess.Popen(podman.command("python3", "-c", hold), stdin=pipe, stdout=pipe, cwd="/") as holder:
        holder.stdout.readline()
        process = workspace.start("apply", "-y")
        eventually(lambda: "release the dpkg lock" in process.said())
        assert "may run" not in process.said()
        holder.communicate(b"\n")
    assert holder.returncode == 0 and "may run" in process.wait().err
    workspace.run("destroy", "-y")
