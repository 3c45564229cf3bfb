"""Installs each peer in a folder of its own."""

import subprocess
import sys


def ensure(peer, peers):
    folder = peers / peer
    if (folder / "bin").exists():
        return
    if peer == "tofu":
        packages = ["opentofu", "terraform-provider-aws"]
        subprocess.run(["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages], check=True)
    else:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", peer], check=True)
