"""The `token` and `user` commands, which ask a team server."""

from typing import Annotated

import typer

from .administering import ServerUrl, ask, path_part, print_rows, say
from .common import Format, FormatFlag
from .server import Days, RoleName, role_named

tokens = typer.Typer(help="Manage tokens on a team server.", epilog="Example: skyplan token list")
users = typer.Typer(help="Manage a team server's users.", epilog="Example: skyplan user list")

UserName = Annotated[str, typer.Argument(help="The user.", metavar="USER")]


@tokens.command("create", epilog="Example: skyplan token create github --workspace ml --role user --days 30")
def create_token(
    name: Annotated[str, typer.Argument(help="What it is for.", metavar="NAME")],
    workspace: Annotated[
        str | None, typer.Option(help="Where it holds. By default, `default`.", metavar="NAME")
    ] = None,
    role: RoleName = "user",
    days: Days = 90,
    metrics: Annotated[bool, typer.Option("--metrics", help="For Prometheus: it reads only /metrics.")] = False,
    server: ServerUrl = None,
) -> None:
    """Print a new token, which acts as you with at most this role."""
    if workspace is None and not metrics:
        workspace = "default"
    wanted = {"name": name, "workspace": workspace, "role": role_named(role), "days": days, "metrics": metrics}
    print(ask(server, "POST", "/tokens", json=wanted)["token"])


@tokens.command("list", epilog="Example: skyplan token list")
def list_tokens(format: FormatFlag = Format.TEXT, server: ServerUrl = None) -> None:
    """List the valid tokens and logins that you can revoke."""
    columns = {key: key.upper() for key in ("id", "name", "user", "kind", "workspace", "role")}
    print_rows(ask(server, "GET", "/tokens"), format, **columns, expires_at="EXPIRES")


@tokens.command("revoke", epilog="Example: skyplan token revoke 3f9c2a7b1d4e8f60")
def revoke_token(
    token: Annotated[str, typer.Argument(help="Its id, from `token list`.", metavar="ID")], server: ServerUrl = None
) -> None:
    """Revoke a token at once."""
    if token.startswith("skyplan_"):
        raise typer.BadParameter("that is the token itself. `skyplan token list` shows its id.", param_hint="ID")
    ask(server, "DELETE", f"/tokens/{path_part(token)}")
    say(f"Revoked the token {token}.")


@users.command("list", epilog="Example: skyplan user list")
def list_users(format: FormatFlag = Format.TEXT, server: ServerUrl = None) -> None:
    """List everybody who has a login."""
    columns = {"name": "NAME", "is_admin": "ADMIN", "is_disabled": "DISABLED", "issuer": "PROVIDER"}
    print_rows(ask(server, "GET", "/users"), format, **columns, invited_by="INVITED BY")


@users.command("invite", epilog="Example: skyplan user invite grace")
def invite_user(user: UserName, server: ServerUrl = None) -> None:
    """Print a one-time link for a new user, who has no rights yet."""
    print(ask(server, "POST", "/invitations", json={"user": user})["url"])


@users.command("set", epilog="Example: skyplan user set grace --disabled")
def set_user(
    user: UserName,
    admin: Annotated[bool | None, typer.Option("--admin/--no-admin", help="Of the whole server.")] = None,
    disabled: Annotated[bool | None, typer.Option("--disabled/--enabled", help="Disabling revokes all tokens.")] = None,
    server: ServerUrl = None,
) -> None:
    """Make a user an admin of the server, or disable them."""
    if admin is None and disabled is None:
        raise typer.BadParameter("pass --admin, --no-admin, --disabled or --enabled.")
    ask(server, "PATCH", "/users", json={"user": user, "is_admin": admin, "is_disabled": disabled})
    say(f"Changed the user {user}.")
