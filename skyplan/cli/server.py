"""The `server` commands, which run on the server's machine."""

import ipaddress
import os
import sys
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from skyplan_schemas.errors import SkyplanError, did_you_mean

if TYPE_CHECKING:
    from skyplan.server.config import Config, Limits, Oidc
    from skyplan.server.core import Server
    from skyplan_schemas.remote import Role

app = typer.Typer(help="Run a team server.", epilog="Example: skyplan server start --demo")

_SECRETS = _DATABASE, _KEY, _CLIENT_SECRET = "SKYPLAN_DATABASE_URL", "SKYPLAN_SERVER_KEY", "SKYPLAN_OIDC_CLIENT_SECRET"
_EXTRA_MODULES = ("alembic", "authlib", "fastapi", "jinja2", "limits", "prometheus_client", "sqlalchemy", "uvicorn")


def _setting(name: str, help: str, metavar: str) -> Any:
    variable = f"SKYPLAN_SERVER_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", help=help, metavar=metavar, envvar=variable)


Data = Annotated[Path | None, _setting("data", "The server's folder.", "DIR")]
OfDemo = Annotated[bool, typer.Option("--demo", help="Use the demo's own folder, in place of --data.")]
RoleName = Annotated[str, typer.Option("--role", help="viewer, user, approver or admin.", metavar="ROLE")]
Days = Annotated[int, typer.Option(min=1, max=366, help="How long it is valid.", metavar="N")]


def require_extra() -> None:
    if not all(map(find_spec, _EXTRA_MODULES)):
        raise SkyplanError("this needs skyplan's extra `server`", "Install it with: pip install 'skyplan[server]'")


def role_named(name: str) -> "Role":
    from skyplan_schemas.remote import Role

    if name not in list(Role):
        raise SkyplanError(f'"{name}" is not a role', did_you_mean(name, Role, f"Use one of {', '.join(Role)}."))
    return Role(name)


def _user_name(name: str) -> str:
    from skyplan_schemas.accounts import check_label

    try:
        return check_label(name)
    except ValueError as error:
        raise SkyplanError("--user cannot be a user's name", f"{str(error).capitalize()}.") from None


def _secret(variable: str) -> str | None:
    """Any user of the machine can read a command line, so no flag takes a secret."""
    path = os.environ.get(f"{variable}_FILE")
    if not path:
        return os.environ.get(variable) or None
    if os.environ.get(variable):
        raise SkyplanError(f"both {variable} and {variable}_FILE are set", "Keep one of them.")
    try:
        text = Path(path).read_text(errors="replace").strip()
    except OSError as error:
        raise SkyplanError(f"cannot read {path}: {error.strerror}", f"Check {variable}_FILE.") from None
    if not text:
        raise SkyplanError(f"{path} is empty", f"Check {variable}_FILE.")
    return text


def _folder(data: Path | None, is_demo: bool) -> Path:
    from platformdirs import user_data_path

    if data is None and not is_demo:
        raise SkyplanError("the server needs a folder for its data", "Pass --data DIR, or --demo to try it out.")
    # The demo's folder outlives it, so that what it made can still be destroyed.
    return (data or user_data_path("skyplan") / "demo").resolve()


def config_for(data: Path | None, is_demo: bool = False, **settings: Any) -> "Config":
    from skyplan.server.config import Config

    folder = _folder(data, is_demo)
    return Config(folder, database_url=_secret(_DATABASE), key=_secret(_KEY), is_demo=is_demo, **settings)


def _open(data: Path | None, is_demo: bool, **settings: Any) -> "Server":
    from skyplan.server.core import Server

    return Server(config_for(data, is_demo, **settings))


def _limits(pairs: list[str], workers: int | None) -> "Limits":
    from skyplan.server.config import Limits

    names, values = [each.name for each in fields(Limits)], {"workers": workers} if workers else {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if name not in names:
            raise SkyplanError(f'there is no limit "{name}"', did_you_mean(name, names, f"Use {', '.join(names)}."))
        if not (value.isdecimal() and len(value) < 16 and int(value) > 0):
            raise SkyplanError(f"the limit {name} must be a whole number above 0", f"Write --limit {name}=N.")
        values[name] = int(value)
    return Limits(**values)


def _oidc(issuer: str | None, client_id: str | None) -> "Oidc | None":
    from skyplan.server.config import Oidc
    from skyplan_schemas.server_urls import server_url

    if not (issuer or client_id):
        return None
    if not (issuer and client_id):
        raise SkyplanError("--oidc-issuer and --oidc-client-id go together", "Pass both, or neither.")
    try:
        server_url(urlsplit(issuer)._replace(path="").geturl())
    except (SkyplanError, ValueError):
        raise SkyplanError("--oidc-issuer is not an https URL", "Write it like https://accounts.google.com.") from None
    return Oidc(issuer, client_id, _secret(_CLIENT_SECRET))


def _ranges(proxies: list[str]) -> tuple[str, ...]:
    try:
        return tuple(str(ipaddress.ip_network(proxy, strict=False)) for proxy in proxies)
    except ValueError as error:
        raise SkyplanError(f"--trusted-proxy: {error}", "Write it like 10.0.0.5 or 10.0.0.0/16.") from None


def _check_reach(host: str, url: str | None, *, is_demo: bool, has_tls: bool, has_proxy: bool) -> None:
    from skyplan_schemas.server_urls import is_loopback, is_on_loopback

    if is_demo and not (is_loopback(host) and (url is None or is_on_loopback(url))):
        hint = "Its users can run commands on this machine. For a team, start without --demo."
        raise SkyplanError("the demo listens only on loopback", hint)
    if has_tls and url and not url.startswith("https:"):
        raise SkyplanError("--tls-cert needs a --url with https", "Change the URL, or leave out the TLS files.")
    if not is_loopback(host) and not (url and url.startswith("https:") and (has_tls or has_proxy)):
        hint = (
            "Pass --url https://NAME, with --tls-cert and --tls-key, or with --trusted-proxy for a proxy that has TLS."
        )
        raise SkyplanError(f"a server on {host} must be reached over TLS", hint)


@app.command("start", epilog="Example: skyplan server start --demo")
def start(
    data: Data = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.", metavar="N")] = 8750,
    demo: Annotated[bool, typer.Option("--demo", help="Try it out, on loopback and with `local`.")] = False,
    host: Annotated[str, typer.Option(help="The address to listen on.", metavar="ADDRESS")] = "127.0.0.1",
    url: Annotated[str | None, _setting("url", "Where clients and browsers reach it.", "URL")] = None,
    tls_cert: Annotated[Path | None, _setting("tls-cert", "Its certificate chain, in PEM.", "PATH")] = None,
    tls_key: Annotated[Path | None, _setting("tls-key", "The certificate's key.", "PATH")] = None,
    proxies: Annotated[list[str] | None, _setting("trusted-proxy", "A proxy's address or range.", "CIDR")] = None,
    oidc_issuer: Annotated[str | None, _setting("oidc-issuer", "The provider that people log in with.", "URL")] = None,
    oidc_client_id: Annotated[str | None, _setting("oidc-client-id", "The server's id there.", "ID")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="How many runs at once.", metavar="N")] = None,
    limits: Annotated[list[str] | None, _setting("limit", "Change one of the limits.", "NAME=N")] = None,
    readable: Annotated[list[Path] | None, _setting("readable", "Let runners read this path too.", "PATH")] = None,
    without_landlock: Annotated[
        bool, typer.Option("--without-landlock", help="Do not confine runners with Landlock, as where there is none.")
    ] = False,
) -> None:
    """Run the server until it is interrupted.

    It reads SKYPLAN_DATABASE_URL, SKYPLAN_SERVER_KEY and SKYPLAN_OIDC_CLIENT_SECRET. With _FILE after its name, each
    names a file that holds the value.
    """
    require_extra()
    from skyplan.server.machine import prepare
    from skyplan.server.serving import Front, listen, serve
    from skyplan_schemas.server_urls import server_url

    folder, url = _folder(data, demo), url and server_url(url)
    if bool(tls_cert) != bool(tls_key):
        raise SkyplanError("--tls-cert and --tls-key go together", "Pass both, or neither.")
    _check_reach(host, url, is_demo=demo, has_tls=bool(tls_cert), has_proxy=bool(proxies))
    front = Front(tls_cert, tls_key, _ranges(proxies or []))
    front.check_files()
    secret_files = [tls_key, *(os.environ.get(f"{variable}_FILE") for variable in _SECRETS)]
    settings = {
        "limits": _limits(limits or [], workers),
        "oidc": _oidc(oidc_issuer, oidc_client_id),
        "without_landlock": without_landlock,
        "readable": tuple(path.resolve() for path in readable or ()),
        "private": tuple(Path(path).resolve() for path in secret_files if path),
    }
    with listen(host, port) as listening:
        address = f"{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}"
        url = url or server_url(f"{'https' if tls_cert else 'http'}://{address}")
        if data is None:
            print(f"The demo keeps its data in {folder}")
        serve(_open(folder, demo, url=url, **settings), listening, front, prepare)


@app.command("token", epilog="Example: skyplan server token --data /var/lib/skyplan --user ci --role user")
def token(
    user: Annotated[str, typer.Option(help="Whose it is. A new name makes a new user.", metavar="NAME")],
    role: RoleName,
    data: Data = None,
    workspace: Annotated[str | None, typer.Option(help="Where the role holds.", metavar="NAME")] = None,
    days: Days = 90,
    demo: OfDemo = False,
) -> None:
    """Give a user a role, and print a new token with it.

    With no --workspace, admin means the whole server, and the other roles mean the workspace `default`.
    """
    require_extra()
    from skyplan.server.machine import make_token
    from skyplan_schemas.server_urls import issuer_of

    name, wanted, folder = _user_name(user), role_named(role), _folder(data, demo)
    text = make_token(_open(folder, demo), name, wanted, workspace, days)
    if issuer_of(text) is None:
        print(f"No server has been started with {folder}. Check --data if you expected one.", file=sys.stderr)
    print(text)


@app.command("link", epilog="Example: skyplan server link --data /var/lib/skyplan")
def link(
    data: Data = None,
    user: Annotated[str | None, typer.Option(help="Whom it logs in. By default, admin.", metavar="NAME")] = None,
    demo: OfDemo = False,
) -> None:
    """Print a one-time link that logs a browser in."""
    require_extra()
    from skyplan.server.machine import FIRST_ADMIN, make_link

    name = FIRST_ADMIN if user is None else _user_name(user)
    with _open(data, demo).database.write() as session:
        text = make_link(session, name, as_admin=user is None)
    print(text)


@app.command("backup", epilog="Example: skyplan server backup --data /var/lib/skyplan monday.backup")
def backup(file: Annotated[Path, typer.Argument(help="A new file.", metavar="FILE")], data: Data = None) -> None:
    """Write all that the server holds into one file, while it runs. The key is not in it."""
    require_extra()
    from skyplan.server.backups import back_up

    back_up(config_for(data), file)
    print(f"Wrote {file}. Restoring it needs the server's key, which you should keep somewhere else.")


@app.command("restore", epilog="Example: skyplan server restore --data /var/lib/skyplan monday.backup")
def restore(
    file: Annotated[Path, typer.Argument(help="A file from `server backup`.", metavar="FILE")],
    data: Data = None,
    current: Annotated[bool, typer.Option("--current", help="No server has run since the backup was made.")] = False,
) -> None:
    """Fill a new database from a backup."""
    require_extra()
    from skyplan.server import backups

    backups.restore(config_for(data), file, is_current=current)
    print("Restored.")
    if not current:
        print(
            "The backup may be out of date, so its runs have ended, its plans have expired and its tokens are revoked."
        )
        print(
            "Start the server, get a link with `skyplan server link`, and run `skyplan state recover` in each project."
        )
