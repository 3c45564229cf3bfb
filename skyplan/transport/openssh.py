"""A login that the user's own `ssh` holds: their open ControlMaster, or a master that skyplan starts with it."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from skyplan.concurrency.retry import wait_until
from skyplan_schemas.provider_errors import CredentialsError, ProviderError, SilentError, UnreachableError

from .callers import owns_process, program_environment
from .ssh_host_keys import HostKeyCheck
from .ssh_route import last_jump
from .ssh_settings import SshSettings, SshTarget, quoted_path, settings_for, target_options
from .watchdog import connection_patience, ping_interval

# What a person's entry for a host may say that would get in the way of a program.
_PLAIN = (
    "BatchMode=yes RemoteCommand=none PermitLocalCommand=no ClearAllForwardings=yes ForwardAgent=no ForwardX11=no"
    " EscapeChar=none UpdateHostKeys=no CheckHostIP=no ControlPersist=no"
)
# Without it, ssh logs in by itself when the master is gone or full.
MASTER_ONLY = "-oProxyCommand=false"
MASTER_IS_FULL = "Session open refused by peer"


def master_is_open(target: SshTarget, settings: SshSettings) -> bool:
    if not settings.control_path:
        return False
    argv = ["ssh", *target_options(target), "-S", settings.control_path, "-O", "check", "--", target.host]
    with suppress(subprocess.TimeoutExpired):
        environment = program_environment(target.caller)
        checked = subprocess.run(argv, input=b"", capture_output=True, env=environment, timeout=settings.timeout)
        return checked.returncode == 0
    return False


def master_hint(target: SshTarget, settings: SshSettings) -> str:
    """How to open a connection that skyplan can share."""
    jump = ["-J", target.proxy_jump] if target.proxy_jump else []
    key = ["-i", str(target.identity_file)] if target.identity_file else []
    # The name that `%C` gives a connection depends on its jump host.
    path = ["-S", settings.control_path] if jump and settings.control_path else []
    login = shlex.join(["ssh", "-fNM", *target_options(target), *jump, *path, *key, target.host])
    how = f"once with `{login}`, and skyplan uses that connection for as long as it is open."
    if settings.control_path:
        return f"No ControlMaster is open for {target.host}. Log in {how}"
    file = target.config_file or "~/.ssh/config"
    line = "ControlPath ~/.ssh/master-%C"
    return f"For a ControlMaster, give {target.host} the line `{line}` in {file}. Then log in {how}"


def _login_options(target: SshTarget, settings: SshSettings, folder: Path, depth: int = 0) -> list[str]:
    """They hold ssh to the rules that skyplan's own client follows, and keep it from writing to known_hosts."""
    check, own_hosts = HostKeyCheck(target, settings), folder / f"known_hosts.{depth}"
    own_hosts.write_text("" if check.is_listed or not target.host_key else f"* {target.host_key}\n")
    # ssh adds a new key to the first file.
    known_hosts = " ".join(map(quoted_path, [own_hosts, *settings.known_hosts]))
    options = [
        *_PLAIN.split(),
        f"UserKnownHostsFile={known_hosts}",
        "GlobalKnownHostsFile=/dev/null",
        f"StrictHostKeyChecking={'yes' if settings.strict or check.has_authority else 'accept-new'}",
        f"ConnectTimeout={max(1, round(settings.timeout))}",
        f"ServerAliveInterval={max(1, round(ping_interval()))}",
        "ServerAliveCountMax=6",
        *(f"IdentityFile={quoted_path(key)}" for key in [target.identity_file, *target.other_keys] if key),
    ]
    if not owns_process(target.caller):
        # With no key named, ssh would offer those of the process's account.
        options += [f"IdentityFile={quoted_path(key)}" for key in settings.identity_files or [Path(os.devnull)]]
    if settings.jumps:
        jump = last_jump(target, settings, depth)
        through = ["ssh", *_login_options(jump, settings_for(jump), folder, depth + 1), "-oControlMaster=no"]
        through += ["-W", f"[{settings.hostname}]:{settings.port}", "--", jump.host]
        command = shlex.join(through)
    else:
        command = settings.proxy_command or "none"
    options.append(f"ProxyCommand={command.replace('%', '%%')}")
    return [*target_options(target), *(f"-o{option}" for option in options)]


class Master:
    def __init__(self, target: SshTarget, settings: SshSettings, *, users_own: bool) -> None:
        self.target, self.settings = target, settings
        self.ssh_environment = program_environment(target.caller)
        self.logs_in_unaided = True
        """Whether ssh can get another connection when this one has no room. A second factor rules that out."""
        self.heard_at = time.monotonic()
        self._broken = False
        self._probing = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        # A socket's path must be short, which that of TMPDIR often is not. A server's runner may not write in /tmp.
        place = "/tmp" if owns_process(target.caller) else None
        self._folder = Path(tempfile.mkdtemp(prefix="skyplan-ssh-", dir=place))
        self._socket = str(settings.control_path if users_own else self._folder / "master")
        try:
            self._options = _login_options(target, settings, self._folder)
            if not users_own:
                self._start()
        except BaseException:
            self.close()
            raise

    def command(self, *options: str) -> list[str]:
        """ssh, up to the remote command. Of two values for an option, it takes the first."""
        usual = ["-oControlMaster=no", "-oLogLevel=ERROR", *self._options]
        return ["ssh", *options, "-S", self._socket, *usual, "--", self.target.host]

    def _start(self) -> None:
        """The master runs `cat` on a pipe of this process, so it ends with this process, however that ends."""
        with tempfile.TemporaryFile() as said:
            self._process = process = subprocess.Popen(
                [*self.command("-T", "-oControlMaster=yes"), "cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=said,
                env=self.ssh_environment,
                start_new_session=True,
            )

            def failure() -> ProviderError:
                said.seek(0)
                return self.explain(said.read().decode(errors="replace"))

            patience = self.settings.timeout + connection_patience()
            wait_until(lambda: self.alive or process.poll() is not None, patience, failure, first=0.01, longest=0.02)
            if not self.alive:
                raise failure()

    def explain(self, said: str) -> ProviderError:
        """What it means that ssh ended with these words."""
        host, lines = self.target.host, [line.strip() for line in said.splitlines() if line.strip(" @\r")]
        if refusal := re.search(r"(\S+): Permission denied \((.*)\)", said):
            hint = "Check `user` and `identity_file`, and that your certificate has not expired (`ssh-keygen -L -f`)."
            hint += " A key with a passphrase must be in the agent."
            if refusal[2] != "publickey":
                hint = f"If it asks for a password or a code: {master_hint(self.target, self.settings)} {hint}"
            return CredentialsError(f"{refusal[1]} refused the login (it asks for {refusal[2]})", hint)
        if "Host key verification failed" in said:
            telling = [line for line in lines if re.search("Certificate invalid|REVOKED|CHANGED|is known", line)]
            return CredentialsError(
                f"ssh does not trust the host key of {host}: {' '.join(telling or lines[-1:])}",
                f"Find out why with `ssh {host}`. known_hosts must have its key, or the authority that signed it.",
            )
        error = UnreachableError(f"cannot reach {host}: {' '.join(lines)[-500:] or 'no answer from its SSH server'}")
        # ssh does not say whose fault it was, so no machine is given up for it.
        error.blame = "route"
        return error

    @property
    def alive(self) -> bool:
        return not self._broken and os.path.exists(self._socket)

    def answers(self) -> bool:
        """A refusal for want of room is an answer too. Raises if the server is silent."""
        try:
            tried = subprocess.run(
                [*self.command("-T", MASTER_ONLY), "true"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                timeout=connection_patience(),
                env=self.ssh_environment,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            self._broken = True
            raise SilentError(self.target.host, connection_patience()) from None
        self.heard_at = time.monotonic()
        self._broken |= tried.returncode == 255 and MASTER_IS_FULL.encode() not in tried.stderr
        return not self._broken

    def watch(self) -> None:
        """The user's master may send no pings, and would then wait for a frozen server for ever."""
        if self._process is None:
            with self._probing:
                if self._broken:
                    raise UnreachableError(f"the connection to {self.target.host} broke")
                if time.monotonic() - self.heard_at > 2 * ping_interval():
                    self.answers()

    def close(self) -> None:
        """The user's own master stays open."""
        self._broken = True
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.terminate()
            self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
