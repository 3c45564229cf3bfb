"""The real rclone, for nodes to find on their PATH."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

KEYS = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]

needs_fuse = pytest.mark.skipif(
    not (os.access("/dev/fuse", os.W_OK) and shutil.which("fusermount3")), reason="this machine cannot mount with FUSE"
)


def path_with_rclone():
    tools = Path(os.environ.get("SKYPLAN_TEST_TOOLS", "/nonexistent"), "rclone", "bin")
    path = f"{os.environ['PATH']}:{tools}"
    if not shutil.which("rclone", path=path):
        pytest.skip("rclone is not installed")
    return path


def mounts_under(folder):
    points = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
    points = [point.encode().decode("unicode_escape") for point in points]
    return [point for point in points if point.startswith(f"{folder}/")]


def unmount_under(folder):
    for point in mounts_under(folder):
        subprocess.run(["fusermount3", "-uz", point], check=False)
