"""From `apply` to a job's first line: on a guest that boots, and on two hosts with Ray."""

import getpass
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from .hosts import SSHD_PORT, _sshd
from .installs import RAY_WHEELS
from .planning import write_spec
from .timing import SKYPLAN, Sample, run

LINE = "the first line"
_SETUP_SECONDS = 30


def _to_first_line(folder, prefix=(), **environment):
    """Only the elapsed time is taken, as the command is not at its end yet."""
    argv, began = [*prefix, SKYPLAN, "apply", "-y", "--follow"], time.perf_counter()
    with (
        (folder / "errors").open("w") as errors,
        subprocess.Popen(argv, cwd=folder, env=os.environ | environment, stdout=subprocess.PIPE, stderr=errors) as tool,
    ):
        times = [time.perf_counter() - began for line in tool.stdout if line.rstrip().endswith(LINE.encode())]
    if tool.returncode or not times:
        sys.exit(f"the job did not run:\n{(folder / 'errors').read_text()[-3000:]}")
    return times[0]


def _bare_boot(cloud):
    """Until cloud-init's last module has run. Nobody logs in meanwhile, which would slow the guest."""
    from tests.support.cloud import IMAGE

    last_module = "#!/bin/sh\necho the guest is ready >/dev/console\n"
    disk = [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 16}}]
    began = time.perf_counter()
    made = cloud.client().run_instances(
        ImageId=IMAGE, MinCount=1, MaxCount=1, SubnetId=cloud.subnet, UserData=last_module, BlockDeviceMappings=disk
    )
    guest = cloud.guests[made["Instances"][0]["InstanceId"]]
    while not (guest.folder / "console.log").exists() or "the guest is ready" not in guest.console():
        cloud.settle()
        time.sleep(0.1)
    return time.perf_counter() - began


def _cut_power(cloud):
    """Returns the CPU seconds of the one guest that runs."""
    (guest,) = (guest for guest in cloud.guests.values() if guest.process.poll() is None)
    ticks = Path(f"/proc/{guest.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    guest.process.kill()
    guest.process.wait()
    cloud.client().terminate_instances(InstanceIds=[guest.instance.id])
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def guest(folder, results):
    from tests.support.ec2_guests import GuestCloud
    from tests.support.guests import IMAGE

    if not (IMAGE / "complete").exists():
        print("boot is left out: build the guests' image as docs/guests.md says", file=sys.stderr)
        return
    with closing(GuestCloud(folder, IMAGE)) as cloud:
        environment = cloud.environment | {"AWS_ENDPOINT_URL": "http://127.0.0.1:5000"}
        environment["AWS_EC2_METADATA_DISABLED"] = "true"
        provider = {"type": "aws", "subnet_ids": [cloud.subnet], "use_internal_ips": True}
        machine = {"infra": "aws/us-east-1", "instance_type": "t3.micro", "disk_size": 16}
        cluster = {"resources": machine, "workdir": "work", "setup": "touch ~/ready", "run": "cat line"}
        for number in results.rounds:
            work = "a guest: to the job's first line"
            results.add(work, "the bare boot", Sample(_bare_boot(cloud), _cut_power(cloud), 0))
            project = folder / f"project-{number}"
            write_spec(project, {"c": cluster}, project=project.name, providers={"aws": provider})
            (project / "work").mkdir()
            (project / "work/line").write_text(f"{LINE}\n")
            seconds = _to_first_line(project, ["nsenter", f"--net={cloud.network}"], **environment)
            results.add(work, "skyplan", Sample(seconds, _cut_power(cloud), 0))


def _knowing_names(folder, own, others):
    """Words that run a program with name files of its own. Ray takes no loopback address, and looks up those it has."""
    for address in (own, *others):
        subprocess.run(["ip", "address", "replace", f"{address}/32", "dev", "lo"], check=True)
    names = {"127.0.0.1": "localhost", own: os.uname().nodename}
    names |= {address: f"host{index}" for index, address in enumerate(others)}
    (folder / "hosts").write_text("".join(f"{address} {name}\n" for address, name in names.items()))
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    mounts = 'mount --bind "$0/hosts" /etc/hosts && mount --bind "$0/resolv.conf" /etc/resolv.conf && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mounts, folder]


def ray(folder, results):
    if not results.peers:
        print("ray is left out, as it needs Ray's wheels among the peers", file=sys.stderr)
        return
    homes = {f"10.9.0.{last}": folder / "homes" / str(last) for last in (2, 3)}
    for home in homes.values():
        home.mkdir(parents=True)
    # The hosts have uv, and install Ray from a folder, since there is no route to an index.
    (folder / "bin").mkdir()
    (folder / "bin/uv").symlink_to(Path(sys.executable).with_name("uv"))
    variables = f"PATH={folder}/bin:/usr/bin:/bin UV_OFFLINE=1 UV_FIND_LINKS={results.peers / RAY_WHEELS}"
    pool = {"type": "ssh", "user": getpass.getuser(), "port": SSHD_PORT, "identity_file": str(folder / "key")}
    cluster = {
        "num_nodes": 2,
        "resources": {"infra": "lab"},
        "setup": f"sleep {_SETUP_SECONDS}",
        "run": f"echo '{LINE}'",
    }
    work = f"2 hosts, a {_SETUP_SECONDS} s setup: to the job's first line"
    with _sshd(folder, homes, variables, _knowing_names(folder, "10.9.0.1", list(homes))):
        for _ in results.rounds:
            for tool, keys in {"skyplan with `ray: false`": {"ray": False}, "skyplan with Ray": {}}.items():
                write_spec(folder, {"c": cluster | keys}, providers={"lab": pool | {"hosts": list(homes)}})
                try:
                    results.add(work, tool, Sample(_to_first_line(folder), 0, 0))
                finally:
                    run([SKYPLAN, "destroy", "-y"], folder)
