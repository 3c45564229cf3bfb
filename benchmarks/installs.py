"""Installs each peer in a folder of its own."""

import re
import shutil
import subprocess
import sys

# skyplan as it would be with no provider but AWS, and no other cloud's SDK.
ONLY_AWS = "only-aws"
RAY_WHEELS = "ray-wheels"


def ensure(peer, peers):
    folder = peers / peer
    if (folder / "installed").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    if peer == "tofu":
        packages = ["opentofu", "terraform-provider-aws"]
        subprocess.run(["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages], check=True)
    elif peer == RAY_WHEELS:
        locked = ["--no-deps", "-r", "skyplan/kinds/cluster/applying/ray.lock"]
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", folder, *locked], check=True)
    else:
        wanted = ["-c", "constraints.txt", "-e", ".[aws]"] if peer == ONLY_AWS else [peer]
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *wanted], check=True)
    for points in folder.glob("lib/*/site-packages/skyplan-*.dist-info/entry_points.txt"):
        points.write_text(re.sub(r"(?m)^(?!aws )\S+ = skyplan_.*\n", "", points.read_text()))
    (folder / "installed").touch()
