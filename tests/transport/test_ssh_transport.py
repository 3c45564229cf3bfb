"""SSH as people have it set up, against real sshd servers."""

import itertools
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skyplan.concurrency.threads import parallel_map_or_raise
from skyplan.provider import CredentialsError, InvalidError, ProcessTransport, ProviderError, UnreachableError
from skyplan.transport.ssh import SshTransport, command_line
from skyplan.transport.ssh_pings import PingedSocket
from skyplan.transport.ssh_settings import SshTarget
from skyplan.transport.standing_shell import Reply
from skyplan_schemas.caller import Caller
from tests.support.keys import new_key, public
from tests.support.sshd import free_port
from tests.support.workspace import eventually

WHERE = 'echo "${SSH_CONNECTION#* * }" | cut -d " " -f 1'


def own_target(*args, **keys):
    return SshTarget(*args, **keys, caller=Caller.of_process())


@pytest.fixture
def configure(isolated, sshd):
    def write(text, name="config"):
        path = isolated / ".ssh" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def with_defaults(text, key=sshd.key):
        known = f"UserKnownHostsFile {isolated}/.ssh/known_hosts\nGlobalKnownHostsFile /dev/null"
        return write(f"{text}\nHost *\nPort {sshd.port}\nUser {sshd.user}\nIdentityFile {key}\n{known}\n")

    with_defaults.write = write
    return with_defaults


def run(target, script=WHERE):
    with closing(SshTransport(own_target(target) if isinstance(target, str) else target)) as transport:
        return transport.script(script).check("run").strip()


def test_wildcards_include_and_nested_jump_hosts(sshd, configure):
    outer, inner, gpu = (sshd.add() for _ in range(3))
    included = configure.write(f"Host inner\nHostName {inner.address}\nProxyJump outer\n", "more")
    configure(
        f"Include {included}\nHost outer\nHostName {outer.address}\nProxyJump none\n"
        f"Host gpu*\nHostName {gpu.address}\nHost *\nProxyJump inner"
    )
    assert run("gpu7") == gpu.address
    assert [host.logins() for host in (outer, inner, gpu)] == [1, 1, 1]
    assert run("outer") == outer.address
    assert run(own_target("gpu7", proxy_jump="none")) == gpu.address
    assert run(own_target("gpu7", proxy_jump=f"outer,{sshd.user}@{outer.address}:{sshd.port}")) == gpu.address
    assert [host.logins() for host in (outer, inner, gpu)] == [4, 1, 3]


def test_hosts_behind_a_jump_host_share_one_login_with_the_specs_key(sshd):
    jump, gpu = sshd.add(), sshd.add()
    target = own_target(gpu.address, sshd.port, sshd.user, sshd.key, f"{jump.address}:{sshd.port}")
    with ExitStack() as held:
        for transport in parallel_map_or_raise(SshTransport, [target] * 5):
            held.enter_context(closing(transport))
        assert (jump.logins(), gpu.logins()) == (1, 5)
    gpu.stop()
    with pytest.raises(UnreachableError, match=f"{jump.address} cannot reach {gpu.address}"):
        run(target)


def test_jump_hosts_that_form_a_loop_are_refused(configure):
    configure("Host a\nHostName 127.0.0.2\nProxyJump b\nHost b\nHostName 127.0.0.3\nProxyJump a")
    with pytest.raises(InvalidError, match="loop"):
        run("a")


def test_a_proxy_command_carries_the_connection_or_says_why_not(sshd, configure):
    jump, gpu = sshd.add(), sshd.add()
    through = f"ssh -F /dev/null -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -i {sshd.key} -p %p"
    configure(
        f"Host gpu\nHostName {gpu.address}\nProxyCommand {through} -W %h:%p {jump.address}\n"
        "Host expired\nHostName 127.0.0.1\nProxyCommand sh -c 'echo log in again >&2'"
    )
    assert (run("gpu"), jump.logins()) == (gpu.address, 1)
    with pytest.raises(UnreachableError, match="log in again"):
        run("expired")


def test_a_key_with_a_passphrase_is_found_among_many_in_the_agent(sshd, configure, tmp_path_factory, monkeypatch):
    folder, host = tmp_path_factory.mktemp("a"), sshd.add()
    key = new_key(folder / "locked")
    (host.home / ".ssh").mkdir()
    (host.home / ".ssh/authorized_keys").write_text(public(key))
    with subprocess.Popen(["ssh-agent", "-D", "-a", folder / "s"], stdout=subprocess.DEVNULL) as agent:
        try:
            eventually((folder / "s").exists)
            others = [new_key(folder / f"other{n}") for n in range(7)]
            added = os.environ | {"SSH_AUTH_SOCK": str(folder / "s")}
            subprocess.run(["ssh-add", "-q", *others, key], env=added, check=True)
            subprocess.run(["ssh-keygen", "-q", "-p", "-a", "1", "-P", "", "-N", "sesame", "-f", key], check=True)
            with pytest.raises(CredentialsError) as refusal:
                run(own_target(host.address, sshd.port, sshd.user, key))
            assert "ssh-add" in refusal.value.hint

            configure(f"IdentityAgent {folder}/s\nIdentitiesOnly yes", f"{key}.pub")
            assert run(host.address) == host.address
            configure("", key)
            monkeypatch.setenv("SSH_AUTH_SOCK", str(folder / "s"))
            assert run(host.address) == host.address
        finally:
            agent.terminate()


def test_a_certificate_beside_the_key_is_offered(sshd, tmp_path):
    authority, key = new_key(tmp_path / "ca"), new_key(tmp_path / "id")
    host = sshd.add(config=f"TrustedUserCAKeys {authority}.pub")
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "me", "-n", sshd.user, f"{key}.pub"], check=True)
    assert run(own_target(host.address, sshd.port, sshd.user, key)) == host.address


def test_host_keys_by_pin_and_by_known_hosts(sshd, configure, tmp_path):
    host = sshd.add()
    real, other = public(host.folder / "host_key"), public(new_key(tmp_path / "other"))
    target = own_target(host.address)
    configure("")
    for pin in (other, public(new_key(tmp_path / "ecdsa", "ecdsa"))):
        with pytest.raises(CredentialsError, match="another host key"):
            run(replace(target, host_key=pin))
    assert host.logins() == 0

    configure.write(f"@cert-authority *.example {other}\n[127.0.0.*]:{sshd.port} {other}\n", "known_hosts")
    with pytest.raises(CredentialsError, match="another host key"):
        run(target)
    # A cloud gives an address to one machine after another.
    assert run(replace(target, host_key=real, reused_address=True)) == host.address
    configure.write(f"@revoked * {real}\n", "known_hosts")
    with pytest.raises(CredentialsError, match="revokes"):
        run(target)

    configure("StrictHostKeyChecking yes")
    configure.write("", "known_hosts")
    with pytest.raises(CredentialsError, match="not in known_hosts"):
        run(target)
    configure.write(f"[{host.address}]:{sshd.port} {real}\n", "known_hosts")
    assert run(replace(target, host_key=other)) == host.address


def test_large_output_background_children_and_many_sessions(sshd):
    host = sshd.add(config="MaxSessions 2")
    with closing(SshTransport(own_target(host.address, sshd.port, sshd.user, sshd.key))) as transport:
        both = "head -c 6000000 /dev/zero >&2 & head -c 9000000 /dev/zero; wait"
        for after in ("", "sleep 5 &"):
            result = transport.script(f"{both}; {after} exit 3")
            assert (result.status, len(result.stdout), len(result.stderr)) == (3, 9_000_000, 6_000_000)
        # It ends when its output is closed.
        result = transport.script("echo first; while echo tick; do sleep 0.02; done & exit 4")
        assert (result.status, result.stdout[:6]) == (4, b"first\n")
        assert transport.script("cat", stdin=[bytes(3_000_000)]).stdout == bytes(3_000_000)

        meet = 'cd; touch "m$1"; until [ "$(ls | wc -l)" -ge 5 ]; do sleep 0.05; done; echo "$1"'
        said = parallel_map_or_raise(lambda n: transport.script(meet, [n]).check("meet"), "01234")
        assert "".join(said).split() == list("01234")
        with pytest.raises(UnreachableError, match="cannot reach localhost port"):
            transport.forward(free_port())
        assert transport.alive


def test_a_host_that_allows_one_session_gets_a_connection_for_each(sshd):
    one, none = (sshd.add(config=f"MaxSessions {most}") for most in (1, 0))
    meet = 'cd; touch "m$1"; for _ in $(seq 60); do [ "$(ls | wc -l)" -lt 20 ] || break; sleep 0.5; done; echo "$1"'
    with closing(SshTransport(own_target(one.address, sshd.port, sshd.user, sshd.key))) as transport:
        said = parallel_map_or_raise(lambda n: transport.script(meet, [str(n)]).check("meet"), range(20))
    assert list(map(int, said)) == list(range(20))
    with pytest.raises(ProviderError, match="allows no session"):
        run(own_target(none.address, sshd.port, sshd.user, sshd.key))


@pytest.mark.parametrize("shell", [["dash"], ["zsh", "-f"], ["tcsh", "-f"], ["busybox", "ash"]], ids=lambda s: s[0])
def test_words_pass_any_login_shell_unchanged(shell):
    if not shutil.which(shell[0]):
        pytest.skip(f"{shell[0]} is not installed")

    @settings(max_examples=20)
    @given(st.lists(st.text("a1 \n\t!\\'\"$`%*~#é"), min_size=1, max_size=3))
    def check(words):
        line = command_line(["printf", "%s\\000", *words])
        assert subprocess.check_output([*shell, "-c", line]).decode().split("\0")[:-1] == words

    check()


def test_a_folders_scripts_share_a_login_and_nothing_else(sshd):
    host = sshd.add(config="MaxSessions 2")
    with closing(SshTransport(own_target(host.address, sshd.port, sshd.user, sshd.key))) as transport:
        node = transport.sharing({"RANK": "3"})
        first = node.ask('cd /; umask 077; export LEFT=behind; printf %s "$$"; printf oops >&2; exit 7')
        assert (first.status, first.stderr) == (7, b"oops")
        text = "it's \\ \x1e $(no) \udcff\n"
        second = node.ask('printf "%s|" "$$" "$RANK" "${LEFT:-}" "$1" "$(cat)"', [text])
        assert second.check("ask").split("|") == [first.stdout.decode(), "3", "", text, "", ""]
        assert transport.ask('printf %s "$$"').stdout != first.stdout

        assert parallel_map_or_raise(lambda n: node.ask('sleep 0.1; echo "$1"', [str(n)]).stdout, range(5)) == [
            b"%d\n" % n for n in range(5)
        ]
        assert node.ask('kill -KILL "$$"').status == 255
        assert node.ask("head -c 3000000 /dev/zero").stdout == bytes(3_000_000)
        with pytest.raises(UnreachableError):
            node.ask("echo begun; sleep 5", stdout=lambda _: host.drop_connections())


@given(st.text("\x1eab\n").map(str.encode), st.integers(0, 255), st.lists(st.integers(0, 40)))
def test_a_reply_is_read_whole_however_it_is_cut(output, status, cuts):
    taken = bytearray()
    reply, sent = Reply(taken.extend, b"\x1eabc"), output + b"\x1eabc%d\n" % status
    for start, end in itertools.pairwise(sorted({0, len(sent), *(min(cut, len(sent)) for cut in cuts)})):
        assert reply.status is None
        reply(sent[start:end])
    assert (taken, reply.status) == (output, status)


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox"])
def test_a_long_script_takes_none_of_its_input(shell, tmp_path, monkeypatch):
    if not (program := shutil.which(shell)):
        pytest.skip(f"needs {shell}")
    (tmp_path / "sh").symlink_to(program)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    word = "é\\n\n\udcff 7" * 20_000
    result = ProcessTransport().script('printf %s "$1"; cat', [word], [b"in", b"put"])
    assert result.check("run") == f"{word}input"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this option")
def test_the_answer_to_what_is_sent_is_acknowledged_at_once():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        # Linux turns it off like this when it sees questions and answers take turns.
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
        PingedSocket(client).send(b"?")
        assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK)
