"""The `server` commands."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from skyplan.server.core import Server

app = typer.Typer(help="Run a team server.", epilog="Example: skyplan server start --demo")

Data = Annotated[Path, typer.Option("--data", help="The server's folder.", metavar="DIR")]


def _open(data: Path, url: str = "http://127.0.0.1", *, is_demo: bool = False) -> "Server":
    from skyplan.server.config import Config
    from skyplan.server.core import Server

    database, key = os.environ.get("SKYPLAN_DATABASE_URL"), os.environ.get("SKYPLAN_SERVER_KEY")
    return Server(Config(data.resolve(), url, database, key, is_demo))


@app.command("start", epilog="Example: skyplan server start --demo")
def start(
    data: Data,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.", metavar="N")] = 8750,
    demo: Annotated[bool, typer.Option("--demo", help="Try it out, on loopback and with `local`.")] = False,
) -> None:
    """Run the server until it is interrupted."""
    from skyplan.server.serving import ensure_default_workspace, listen, serve

    with listen("127.0.0.1", port) as listening:
        server = _open(data, f"http://127.0.0.1:{listening.getsockname()[1]}", is_demo=demo)
        ensure_default_workspace(server)
        serve(server, listening)


@app.command("token", epilog="Example: skyplan server token --data /var/lib/skyplan --user ci --role user")
def token(
    data: Data,
    user: Annotated[str, typer.Option(help="Whose it is.", metavar="NAME")],
    role: Annotated[str, typer.Option(help="viewer, user, approver or admin.", metavar="ROLE")],
    workspace: Annotated[str | None, typer.Option(help="Where the role holds.", metavar="NAME")] = None,
) -> None:
    """Print a new token."""
    from sqlalchemy import select

    from skyplan.server import tokens
    from skyplan.server.tables import Member, User
    from skyplan_schemas.remote import Role

    with _open(data).database.write() as session:
        if (found := session.scalar(select(User).where(User.name == user))) is None:
            session.add(found := User(name=user))
            session.flush()
        if workspace is None and role == Role.ADMIN:
            found.is_admin = True
        else:
            session.merge(Member(workspace=workspace or "default", user_id=found.id, role=Role(role)))
        text = tokens.issue(session, found, 90 * 86400)
    print(text)
