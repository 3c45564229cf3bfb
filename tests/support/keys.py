import subprocess
from pathlib import Path


def new_key(path, kind="ed25519", passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-a", "1", "-N", passphrase, "-f", path], check=True)
    return path


def public(path):
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])
