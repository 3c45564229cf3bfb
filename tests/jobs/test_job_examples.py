import shutil
from pathlib import Path

from tests.support.sshd import free_port

EXAMPLES = Path(__file__).parents[2] / "examples"


def copy(name, workspace):
    shutil.copytree(EXAMPLES / name, workspace.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".skyplan"))


def test_allreduce(workspace):
    copy("allreduce", workspace)
    out = workspace.run("apply", "-y", "--follow", "--var", f"port={free_port()}").out
    assert sorted(out.splitlines()[-2:]) == [f"(rank {rank}) y = 3.00 x + 1.00" for rank in range(2)]


def test_sweep(workspace):
    copy("sweep", workspace)
    out = workspace.run("apply", "-y", "--follow").out
    assert sorted(line.partition(": ")[2] for line in out.splitlines()[-3:]) == [
        "rate 0.01: loss 4.0113",
        "rate 0.1: loss 0.0012",
        "rate 0.4: loss 0.0000",
    ]
