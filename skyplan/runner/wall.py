"""The wall that Linux's Landlock puts around a process, and around every program that it starts."""

import ctypes
import os
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path

import py_landlock as landlock
from py_landlock import AccessFs
from py_landlock.abi import get_supported_fs, get_supported_scope
from py_landlock.prctl import set_no_new_privs

# Of /etc, only what holds no secret: host keys, TLS keys and a service's variables are there too.
_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /opt /nix/store /snap /run/systemd/resolve
    /sys/devices/system/cpu /sys/fs/cgroup /sys/kernel/mm
    /proc/self /proc/cpuinfo /proc/meminfo /proc/stat /proc/filesystems /proc/sys/kernel /proc/sys/vm /proc/sys/crypto
    /etc/ld.so.* /etc/ld-musl-* /etc/alternatives /etc/python* /etc/pip.conf /etc/terminfo /etc/*-release
    /etc/nsswitch.conf /etc/hosts /etc/host.conf /etc/resolv.conf /etc/gai.conf /etc/services /etc/protocols
    /etc/passwd /etc/group /etc/machine-id /etc/localtime /etc/timezone /etc/locale.alias
    /etc/mime.types /etc/*/mime.types /etc/httpd/conf/mime.types /etc/ssh/ssh_known_hosts* /etc/ssh/*.pub
    /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/ca-certificates /etc/crypto-policies
    /etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/openssl.cnf
    /etc/profile /etc/profile.d /etc/bash.bashrc /etc/bashrc /etc/inputrc /etc/gitconfig
"""
_DEVICES = "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx"
_NAMED_BY_VARIABLES = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "SKYPLAN_CATALOG")

_READ = AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.EXECUTE
_USE = ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK)
_OF_A_FILE = AccessFs.READ_FILE | AccessFs.EXECUTE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE | AccessFs.IOCTL_DEV
_CAPABILITIES_VERSION = 0x20080522


def _resolved(paths: Iterable[str | Path]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths if os.path.isabs(path)}


def _programs() -> set[Path]:
    """Python, skyplan, and what the server's own variables point to."""
    named = [part for name in _NAMED_BY_VARIABLES for part in os.environ.get(name, "").split(os.pathsep)]
    return _resolved([sys.prefix, sys.base_prefix, *sys.path, Path(__file__).parents[2], *named])


def _around(path: Path, access: AccessFs, hidden: Collection[Path]) -> Iterator[tuple[Path, AccessFs]]:
    """A rule covers all that is under its folder, so around something hidden each entry gets its own."""
    if any(path.is_relative_to(secret) for secret in hidden):
        return
    if not any(secret.is_relative_to(path) for secret in hidden):
        yield path, access
        return
    yield path, AccessFs.READ_DIR
    with suppress(OSError):
        for entry in path.iterdir():
            if not entry.is_symlink():
                yield from _around(entry, access, hidden)


def _restrict(rules: Iterable[tuple[Path, AccessFs]]) -> None:
    """The library's builder fails on a path that has just gone, as those in /tmp often have."""
    version, settings = landlock.get_abi_version(), landlock.RulesetAttr()
    settings.handled_access_fs = known = get_supported_fs(version)
    settings.scoped = get_supported_scope(version)
    ruleset = landlock.create_ruleset(settings)
    for path, access in rules:
        with suppress(OSError):
            rule = landlock.PathBeneathAttr()
            rule.parent_fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            is_folder = stat.S_ISDIR(os.fstat(rule.parent_fd).st_mode)
            rule.allowed_access = known & (access if is_folder else access & _OF_A_FILE)
            landlock.add_rule(ruleset, rule)
            os.close(rule.parent_fd)
    set_no_new_privs()
    landlock.restrict_self(ruleset, None)
    os.close(ruleset)


def _drop_capabilities() -> None:
    """With them, a server that runs as root could read other processes' memory through the wall."""
    header, none = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    if ctypes.CDLL(None, use_errno=True).capset(header, none):
        raise OSError(ctypes.get_errno(), "cannot drop capabilities")


def raise_wall(
    *,
    own: Iterable[str | Path],
    hidden: Iterable[str | Path],
    readable: Iterable[str | Path] = (),
    shared: Iterable[str | Path] = (),
) -> None:
    """Call it before any thread starts. `own` and `shared` may be written, and only `own` may lie in what is hidden."""
    secrets, programs = _resolved(hidden), _programs()
    system = _resolved(path for pattern in _SYSTEM.split() for path in glob(pattern))
    rules = [(path, _USE) for path in _resolved([*own, *_DEVICES.split()])]
    for path in system | programs | _resolved(readable):
        rules += _around(path, _READ, secrets)
    for path in _resolved(shared):
        rules += _around(path, _USE, secrets | programs)
    _restrict(rules)
    _drop_capabilities()
