"""Each program that a node starts is paid for on every host, and is slow on a small machine."""

import re
import shutil
from collections import Counter

import pytest

# `sleep` is left out, since it polls, and `id`, since /etc/profile may call it.
COUNTED = "awk bash cat cut env find getent grep head mkdir mktemp mv rm sed setsid sh sort tr"
WRAPPER = """#!/bin/bash
echo {name} >>{started}
# This is how a script with input of its own begins.
[[ $2 != text=* ]] || exec < <(tee -a {sent})
# A login ignores no signal, whatever the server of this test has inherited.
[[ $1 != -s ]] || exec /usr/bin/env --default-signal {real} "$@"
exec {real} "$@"
"""


@pytest.fixture
def host(workspace, sshd, tmp_path):
    """Applies the keys of a cluster on one host. Returns the programs that were started, and the agent's requests."""
    programs, started, sent = tmp_path / "bin", tmp_path / "started", tmp_path / "sent"
    programs.mkdir()
    for name in COUNTED.split():
        (programs / name).write_text(WRAPPER.format(name=name, real=shutil.which(name), started=started, sent=sent))
        (programs / name).chmod(0o755)
    pool = sshd.block(sshd.add(PATH=f"{programs}:/usr/bin:/bin"))

    def apply(**keys):
        workspace.spec({"providers": {"lab": pool}}, c={"resources": {"infra": "lab"}, **keys})
        for file in (started, sent):
            file.write_text("")
        workspace.run("apply", "-y")
        verbs = re.findall(r'"protocol": \d+, "verb": "(\w+)"', sent.read_text(errors="replace"))
        return Counter(started.read_text().split()), verbs

    yield apply
    workspace.run("destroy", "-y")


def test_the_programs_that_one_more_stage_starts(host):
    def programs_to_reach(stages):
        return host(setup=[{"name": f"s{number}", "run": "true"} for number in range(stages)])[0]

    _, for_one, for_two = map(programs_to_reach, (1, 2, 4))
    # The bash for the start-up files and the one for the script. The sh for the runner and the one that enters.
    assert for_two - for_one == {"mkdir": 1, "setsid": 2, "sh": 2, "bash": 2}


def test_a_new_agent_is_not_asked_about_jobs_before_it_gets_one(host):
    assert host(run="true")[1] == ["configure", "submit"]
