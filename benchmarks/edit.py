"""A folder of 20,000 files on one sshd host: the first upload, one edit, and deleting nearly all, against rsync."""

import getpass
import os
import shlex
import shutil
import time
from pathlib import Path

from .hosts import SSHD_PORT, _sshd
from .planning import write_spec
from .timing import SKYPLAN, run

FILES, FOLDERS, KEPT_FOLDERS = 20_000, 200, 2
ADDRESS = "127.0.1.1"
EDITS_A_ROUND = 3
# The helper and the ControlMaster end by themselves this long after their last use.
IDLE_SECONDS = 20


def _write_files(work):
    for index in range(FILES):
        (path := work / f"d{index % FOLDERS}" / f"f{index}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{index}\n" * 200)


def _peer(folder, *options, then=True):
    """rsync, and then a command over ssh."""
    known = ["-o", f"UserKnownHostsFile={folder}/known_hosts", "-o", "StrictHostKeyChecking=accept-new"]
    ssh = shlex.join(["ssh", "-F", os.devnull, "-p", str(SSHD_PORT), "-i", f"{folder}/key", *known, *options])
    rsync = shlex.join(["rsync", "-a", "--delete", "-e", ssh, "work/", f"{ADDRESS}:{folder}/copy/"])
    return ["sh", "-c", f"{rsync} && {ssh} {ADDRESS} true" if then else rsync]


def _helper_listens():
    sockets = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    return any(words[-1].startswith("@skyplan-") and int(words[3], 16) for words in sockets)


class _Bench:
    def __init__(self, folder, results):
        self.folder, self.results, self.work = folder, results, folder / "work"

    def time(self, work, tool, argv, *, warm=False, **environment):
        # One tool is not to pay for writing out what the one before it left in memory.
        os.sync()
        if warm:
            self.warm_up()
        self.results.add(work, tool, run(argv, self.folder, **environment))

    def check(self, count):
        """Both copies have that many files, and the edited one as it is here."""
        for copy in (self.folder / "copy", *self.folder.glob("host/.skyplan-nodes/*/home/sky_workdir")):
            assert sum(len(files) for _, _, files in os.walk(copy)) == count, f"{copy} has the wrong files"
            assert (copy / "d0/f0.py").read_text() == (self.work / "d0/f0.py").read_text()

    def warm_up(self):
        run([SKYPLAN, "sync", "--help"], self.folder)
        deadline = time.monotonic() + 60
        while not _helper_listens():
            assert time.monotonic() < deadline, "the helper did not start"
            time.sleep(0.1)

    def first(self):
        # Both tools begin with nothing: no copy, and no hashes of the files.
        for stale in ("copy", ".cache"):
            shutil.rmtree(self.folder / stale, ignore_errors=True)
        self.time("first upload and a command", "rsync and ssh", _peer(self.folder))
        self.time("first upload and a command", "skyplan apply", [SKYPLAN, "apply", "-y"])
        self.check(FILES)

    def edits(self):
        work, command = "edit one file and run a command", [SKYPLAN, "exec", "box", "--sync", "--", "true"]
        master = [f"-oControlPath={self.folder}/master", "-oControlMaster=auto", f"-oControlPersist={IDLE_SECONDS}"]
        pairs = [("rsync and ssh", [], "skyplan exec --sync", {})] * EDITS_A_ROUND
        pairs.append(
            (
                "rsync and ssh over a ControlMaster",
                master,
                "skyplan exec --sync with no helper",
                {"SKYPLAN_KEEP_WARM": "0"},
            )
        )
        for peer, options, tool, environment in pairs:
            if options:
                run(_peer(self.folder, *options), self.folder)
            with (self.work / "d0/f0.py").open("a") as file:
                file.write("edited\n")
            self.time(work, peer, _peer(self.folder, *options))
            self.time(work, tool, command, warm=not environment, **environment)
        self.check(FILES)

    def deletion(self):
        work, left = "delete 19,800 files", FILES // FOLDERS * KEPT_FOLDERS
        whole, few = self.folder / "whole", self.folder / "few"
        self.work.rename(whole)
        for index in range(KEPT_FOLDERS):
            shutil.copytree(whole / f"d{index}", self.work / f"d{index}")
        self.time(work, "rsync", _peer(self.folder, then=False))
        self.time(work, "skyplan sync", [SKYPLAN, "sync", "box"], warm=True)
        self.check(left)
        self.work.rename(few)
        whole.rename(self.work)
        run([SKYPLAN, "sync", "box"], self.folder)
        self.work.rename(whole)
        few.rename(self.work)
        self.time(work, "skyplan apply", [SKYPLAN, "apply", "-y"])
        self.check(left)
        shutil.rmtree(self.work)
        whole.rename(self.work)


def many_files(folder, results):
    (folder / "host").mkdir()
    pool = {"type": "ssh", "user": getpass.getuser(), "port": SSHD_PORT, "identity_file": "key", "hosts": [ADDRESS]}
    cluster = {"resources": {"infra": "lab"}, "workdir": "work", "run": "true"}
    write_spec(folder, {"box": cluster}, providers={"lab": pool})
    _write_files(folder / "work")
    bench = _Bench(folder, results)
    os.environ["SKYPLAN_KEEP_WARM"] = str(IDLE_SECONDS)
    with _sshd(folder, {ADDRESS: folder / "host"}):
        for _ in results.rounds:
            try:
                bench.first()
                bench.edits()
                bench.deletion()
            finally:
                run([SKYPLAN, "destroy", "-y"], folder)
    del os.environ["SKYPLAN_KEEP_WARM"]
