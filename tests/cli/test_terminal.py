"""What scripts and people may rely on, whatever the command."""

import contextlib
import fcntl
import os
import pty
import re
import shlex
import struct
import subprocess
import sys
import termios

import pytest

from scripts.reference import commands
from skyplan.render.words import diff_line
from skyplan_schemas.plan import DiffItem

LOCAL = {"resources": {"infra": "local"}}
COMMANDS = dict(commands())


def on_screen(workspace, *args, typed="", **environment):
    """What a terminal of 80 columns is sent."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
    inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS")}
    process = subprocess.Popen(
        [sys.executable, "-m", "skyplan", *args],
        cwd=workspace.folder,
        env=inherited | {"TERM": "xterm-256color"} | environment,
        **dict.fromkeys(["stdin", "stdout", "stderr"], theirs),
    )
    os.close(theirs)
    os.write(ours, typed.encode())
    sent = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 1 << 16):
            sent += chunk
    os.close(ours)
    process.wait()
    return sent.decode().replace("\r\n", "\n")


@pytest.mark.parametrize("words", COMMANDS)
def test_help_has_an_example_that_parses(words, workspace):
    command = COMMANDS[words]
    assert "Example: " in workspace.run(*words.split()[1:], "--help").out
    (example,) = [part for part in command.epilog.removeprefix("Example: ").split(" && ") if part.startswith(words)]
    command.make_context(words, shlex.split(re.split(" [<>|]", example.removeprefix(words))[0]))


@pytest.mark.parametrize(
    "args",
    ["plna", "plan --nope", "plan --format yaml", "show", "show none.plan", "schema x", "plan --var x", "state x"],
)
def test_a_mistake_exits_1_and_prints_only_to_standard_error(args, workspace):
    workspace.spec(box=LOCAL)
    ran = workspace.run(*args.split(), status=1)
    assert ran.out == "" and "Error" in ran.err


def test_exit_statuses_and_streams_through_an_apply(workspace):
    workspace.spec(box={"setup": "printf 'chat%s' ter", **LOCAL})
    assert workspace.run("plan", "--detailed-exitcode", status=2).err == ""
    ran = workspace.start("apply").wait()
    assert ran.status == 1 and "-y" in ran.err and workspace.run("state", "list").out == ""
    ran = workspace.run("apply", "-y")
    assert "chatter" in ran.err and "chatter" not in ran.out
    assert "skyplan ssh box" in ran.out and "\x1b" not in ran.out + ran.err
    workspace.run("plan", "--detailed-exitcode", status=0)


def test_a_hundred_nodes_fit_one_screen_and_no_color_leaves_the_same_words(workspace, priced):
    resources = {"infra": "aws/us-east-1", "accelerators": "A100:8", "ports": [8000]}
    workspace.spec(
        trainer={"num_nodes": 100, "resources": resources, "setup": "true"},
        sweep={"matrix": {"seed": list(range(100))}, "resources": resources, "setup": "true"},
    )
    plain, coloured = (on_screen(workspace, "plan", "--offline", **more) for more in ({"NO_COLOR": "1"}, {}))
    assert len(plain.splitlines()) < 24 and max(map(len, plain.splitlines())) <= 80, plain
    assert "100 clusters" in plain and "101 to create" in plain
    assert "\x1b" not in plain and "\x1b" in coloured
    assert re.sub(r"\x1b\[[0-9;]*m", "", coloured) == plain


def test_a_destructive_plan_names_every_cluster_and_wants_more_than_yes(workspace):
    names = [f"box-{number:02}" for number in range(14)]
    workspace.spec(**dict.fromkeys(names, LOCAL))
    workspace.run("apply", "-y")
    shown = on_screen(workspace, "destroy", typed="yes\n", NO_COLOR="1")
    assert all(name in shown for name in names) and "Nothing was changed" in shown
    assert workspace.run("state", "list").out.split() == names


def test_hostile_text_neither_draws_on_the_screen_nor_commands_the_runner(workspace, monkeypatch):
    text = "[bold red]x[/] \x1b]0;title\x07\x1b[2J\r\u202e\n::stop-commands::x\n##[error]x"
    workspace.spec(box={"envs": {"A": "a\nb"}, **LOCAL})
    workspace.run("apply", "-y")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    workspace.spec(box={"envs": {"A": text}, **LOCAL})
    planned = workspace.run("plan").out
    workspace.spec(box={text: 1})
    annotation, refused = workspace.run("plan", status=1).err.split("\n", 1)
    assert annotation.startswith("::error file=skyplan.yaml")
    for shown in (planned, refused):
        assert "[bold red]x[/]" in shown
        assert not re.search(r"[\x1b\x07\r\u202e]|^\s*::|##\[", shown, re.MULTILINE)


def test_long_values_show_where_they_differ():
    shown = diff_line(DiffItem(path="run", before=f"{'x' * 500} --lr 1", after=f"{'x' * 500} --lr 2"))
    assert "--lr 1 -> " in shown and shown.endswith("--lr 2")


def test_completion_knows_cluster_names(workspace):
    workspace.spec(trainer=LOCAL, notebook=LOCAL)
    asked = {"_SKYPLAN_COMPLETE": "complete_bash", "COMP_WORDS": "skyplan ssh tr", "COMP_CWORD": "2"}
    assert on_screen(workspace, **asked).split() == ["trainer"]


def test_help_imports_nothing_heavy():
    program = "import sys; from skyplan.cli.main import run; run(['--help']); print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr.split()
    assert {"pydantic", "paramiko", "deepdiff", "boto3", "httpx"}.isdisjoint(loaded)


def test_the_list_of_commands_cuts_no_description(workspace):
    assert "..." not in on_screen(workspace, "--help").partition("Commands:")[2]


def test_a_drift_check_that_cannot_see_does_not_pass(workspace, sshd):
    workspace.spec({"providers": {"lab": sshd.pool(1)}}, box={"resources": {"infra": "lab"}})
    workspace.run("apply", "-y")
    workspace.run("plan", "--refresh-only", "--detailed-exitcode")
    sshd.close()
    assert "could not be seen" in workspace.run("plan", "--refresh-only", "--detailed-exitcode", status=1).err


def test_a_wide_table_folds_to_the_screen(workspace):
    workspace.spec(**{"a-cluster-with-a-name-that-is-much-longer-than-most": LOCAL})
    workspace.run("apply", "-y")
    shown = on_screen(workspace, "status", NO_COLOR="1")
    assert max(map(len, shown.splitlines())) <= 80 and shown.count("\n") == 4
    assert sorted(shown.split()) == sorted(workspace.run("status").out.split())
