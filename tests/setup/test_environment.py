"""Stages, jobs and sessions get one environment."""

import getpass
import json
import os
import shutil
import subprocess

import pytest

from tests.support.environment import GUARDED_BASHRC, PROBE, described, variables_in
from tests.support.jobs import local, node_home
from tests.support.pools import on, on_a_machine

ADD_TO_BASHRC = """cat >> ~/.bashrc <<'END'
export FROM_BASHRC="it's there" CHOSEN=by-bashrc PATH=$HOME/mine:$PATH
END"""


def plain_ssh(workspace, tmp_path):
    (config := tmp_path / "ssh_config").write_text(workspace.run("ssh-config").out)

    def ssh(*words, stdin=""):
        argv = ["ssh", "-F", config, "-oBatchMode=yes", *words]
        return subprocess.run(argv, input=stdin, capture_output=True, text=True, cwd="/")

    return ssh


def output_of(workspace, run, **keys):
    workspace.spec(c=local(run, **keys))
    workspace.apply()
    return workspace.run("logs", "c", "--follow").out


@pytest.fixture
def place(request, sshd):
    """Makes a spec for two nodes. On hosts, the account's ~/.bashrc prints a banner."""
    if request.param == "local":
        return lambda **keys: {"c": local(num_nodes=2, **keys)}
    if request.param == "pool":
        pool = sshd.pool(2)
        spec = lambda **keys: on(pool, num_nodes=2, ray=False, **keys)  # noqa: E731
    else:
        machines = on_a_machine(request.getfixturevalue("cloud"), sshd, 2)
        spec = lambda **keys: machines(num_nodes=2, ray=False, **keys)  # noqa: E731
    for host in sshd.hosts:
        (host.home / ".bashrc").write_text(GUARDED_BASHRC)
    return spec


@pytest.mark.parametrize("place", ["local", "pool", "machines"], indirect=True)
def test_every_way_into_a_node_gives_the_same_environment(workspace, place, sshd, tmp_path, monkeypatch, request):
    monkeypatch.setenv("API_TOKEN", "hunter2-hunter2")
    workspace.write(PROBE, "code/probe")
    workspace.write(GUARDED_BASHRC, "code/bashrc")
    stages = [
        {"name": "add", "run": f"cp bashrc ~/.bashrc; {ADD_TO_BASHRC}"},
        {"name": "look", "run": "sh probe stage > ~/seen"},
    ]
    envs = {"CHOSEN": "by the spec"}
    keys = {"workdir": "code", "envs": envs, "secrets": {"API_TOKEN": None}, "setup": stages}
    workspace.spec(**place(run="sh probe run >> ~/seen", **keys))
    workspace.apply()
    workspace.run("jobs", "wait", "c")
    workspace.run("exec", "c", "--num-nodes", 2, "--", "sh", "-c", "sh probe exec >> ~/seen")
    ssh = plain_ssh(workspace, tmp_path)
    for rank, entry in enumerate(["c", "c-worker1"]):
        seen = workspace.sh("c", "cat ~/seen; sh probe skyplan-ssh", rank)
        seen += ssh(entry, "sh sky_workdir/probe ssh").stdout
        seen += ssh(entry, stdin="sh sky_workdir/probe shell").stdout
        expected = described(seen, "stage")
        variables = variables_in(expected)
        assert variables["FROM_BASHRC"] == "it's there" and variables["CHOSEN"] == "by the spec"
        assert variables["PATH"].startswith(f"{variables['HOME']}/mine:")
        assert (variables["API_TOKEN"], variables["SKYPILOT_NODE_RANK"]) == ("hunter2-hunter2", str(rank))
        assert "SigIgn: 0000000000000000" in expected
        for way in ("run", "skyplan-ssh", "ssh", "shell"):
            assert described(seen, way) == expected, way
        # Each job has an id of its own.
        differing = set(described(seen, "exec")) ^ set(expected)
        assert variables_in(differing).keys() == {"SKYPILOT_TASK_ID"} and len(differing) == 2
    if request.node.callspec.id == "pool":
        assert [(host.home / ".bashrc").read_text() for host in sshd.hosts] == [GUARDED_BASHRC] * 2


def test_run_has_what_setup_added_below_the_guard_of_bashrc(workspace):
    setup = f"""cat > ~/.bashrc <<'END'
{GUARDED_BASHRC}
exec zsh
export EXPORTED=1
PLAIN='a b' CHOSEN=by-bashrc
greet() {{ echo "hello $1"; }}
alias say=echo echo='echo for a person'
unset TMPDIR
umask 027
ulimit -S -n 333
sleep 600 &
exit 3
END"""
    run = 'echo "$EXPORTED $PLAIN ${TMPDIR-unset} $(umask) $(ulimit -n)"; greet you; say $CHOSEN'
    assert output_of(workspace, run, setup=setup, envs={"CHOSEN": "it"}) == "1 a b unset 0027 333\nhello you\nit\n"


def test_a_script_can_read_bashrc_again_to_get_what_it_has_just_added(workspace):
    run = """set -eu
cat > ~/.bashrc <<'END'
case $- in *i*) ;; *) return 0 ;; esac
export ADDED=now
nvm() { echo "nvm $1"; }
END
cd /
source ~/.bashrc && nvm use
true last-word
echo "$_ $ADDED $PWD"
false || echo $?
"""
    assert output_of(workspace, run) == "nvm use\nlast-word now /\n1\n"


def test_conda_activate_in_bashrc_holds_for_run(workspace, tmp_path, monkeypatch):
    (conda := tmp_path / "bin" / "conda").parent.mkdir()
    conda.write_text("#!/bin/sh\necho 'conda() { export ACTIVE=$2; }'\n")
    conda.chmod(0o755)
    monkeypatch.setenv("PATH", f"{conda.parent}:{os.environ['PATH']}")
    run = "#!/bin/sh -e\nprintenv ACTIVE; bash -c 'conda activate other; echo $ACTIVE'"
    assert output_of(workspace, run, setup="echo 'conda activate mine' >> ~/.bashrc") == "mine\nother\n"


def test_stages_and_every_rank_can_be_interrupted(workspace):
    script = "sh -c 'kill -INT $$; echo ignored'; echo $? >> ~/statuses"
    workspace.spec(c=local(script, setup=script, num_nodes=2))
    workspace.apply()
    workspace.run("jobs", "wait", "c")
    for rank in (0, 1):
        assert workspace.sh("c", "cat ~/statuses", rank) == "130\n130\n"


@pytest.mark.parametrize("place", ["pool", "machines"], indirect=True)
def test_a_banner_is_left_out_of_sessions(workspace, place, tmp_path):
    workspace.spec(**place())
    workspace.apply()
    ran = workspace.run("ssh", "c", "--", "bash", "-c", "echo out; echo err >&2")
    assert (ran.out, ran.err) == ("out\n", "err\n")
    assert workspace.run("ssh", "c", "--", "echo in | tr n f; exit 3", status=3).out == "if\n"
    ran = plain_ssh(workspace, tmp_path)("c", "echo out; echo err >&2")
    assert (ran.stdout, ran.stderr) == ("out\n", "err\n")
    if shutil.which("rsync"):
        (data := tmp_path / "data").write_text("sent\n")
        subprocess.run(["rsync", "-e", f"ssh -F {tmp_path}/ssh_config", data, "c:"], check=True)
        assert workspace.sh("c", "cat ~/data") == "sent\n"


def test_sessions_have_the_pip_that_skyplan_provided_and_the_envs_as_last_applied(workspace, tmp_path, monkeypatch):
    (pip := tmp_path / "bin" / "pip").parent.mkdir()
    pip.write_text("#!/bin/sh\nexit 1\n")
    pip.chmod(0o755)
    monkeypatch.setenv("PATH", f"{pip.parent}:{os.environ['PATH']}")
    setup = "# pip\necho 'NAME = 7' > $(python -c 'import site; print(site.getsitepackages()[0])')/installed.py"
    workspace.spec(c=local(setup=setup, envs={"SIZE": "large"}))
    workspace.apply()
    command = "python -c 'import installed; print(installed.NAME)'; echo $SIZE"
    assert workspace.sh("c", command) == "7\nlarge\n"
    ssh = plain_ssh(workspace, tmp_path)
    assert ssh("c", command).stdout == "7\nlarge\n"
    assert "7\nlarge\n" in ssh("-tt", "c", stdin=f"{command}; exit\n").stdout

    workspace.spec(c=local(envs={"OTHER": "new"}))
    workspace.apply()
    assert ssh("c", 'echo "${SIZE-gone} $OTHER"').stdout == "gone new\n"


def test_scripts_get_the_variables_that_skypilot_documents(workspace, sshd):
    report = 'echo "$SKYPILOT_CLUSTER_INFO" >> ~/info; echo "$SKYPILOT_USER:$SKYPILOT_INTERNAL_JOB_ID" >> ~/who'
    workspace.spec(**on(sshd.pool(1), setup=report, run=report))
    workspace.apply()
    workspace.run("jobs", "wait", "c")
    home = node_home(workspace, "c")
    assert (home / "who").read_text().split() == [f"{getpass.getuser()}:", f"{getpass.getuser()}:1"]
    infos = [json.loads(line) for line in (home / "info").read_text().splitlines()]
    assert infos == [{"cluster_name": "c", "cloud": "SSH", "region": None, "zone": None}] * 2
