"""What the commands that manage a team server share."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError

from .common import Format

ServerUrl = Annotated[
    str | None,
    typer.Option("--server", help="By default, that of SKYPLAN_TOKEN, or the one you are logged in to.", metavar="URL"),
]


def chosen_server(given: str | None, caller: Caller) -> str:
    from skyplan.remote import logins
    from skyplan_schemas.server_urls import server_url

    if url := given or logins.server_of_environment(caller):
        return server_url(url)
    known = logins.stored_servers(caller)
    if not known:
        raise SkyplanError("you are not logged in to any server", "Run `skyplan login URL`, or set SKYPLAN_SERVER.")
    if len(known) > 1:
        raise SkyplanError(f"you are logged in to several servers: {', '.join(known)}", "Name the one that you mean.")
    return known[0]


def ask(server: str | None, method: str, path: str, **values: Any) -> Any:
    from skyplan.remote.connection import Connection
    from skyplan.remote.logins import token_for
    from skyplan_schemas.env_limits import is_utf8

    if not is_utf8(json.dumps(values, ensure_ascii=False)):
        raise SkyplanError("this command was given bytes that are not UTF-8", "Check the terminal's encoding.")
    caller = Caller.of_process()
    url = chosen_server(server, caller)
    with closing(Connection(url, token_for(url, caller))) as connection:
        return connection.json(method, path, **values)


def path_part(name: str) -> str:
    """Another text could lead to another route."""
    from skyplan_schemas.base import check_name

    try:
        return check_name(name)
    except ValueError as error:
        raise SkyplanError(*str(error).split("\n", 1)) from None


def say(text: str) -> None:
    from skyplan.render.terminal import show

    show([text], stderr=True)


def _cell(key: str, value: object) -> str:
    if isinstance(value, float) and key.endswith("at"):
        return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%SZ}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value or "-")


def print_rows(rows: Sequence[Mapping[str, Any]], format: Format, **columns: str) -> None:
    """Each keyword is a key of the rows, with its column's title."""
    from skyplan.render.terminal import show, table

    if format == Format.JSON:
        print(json.dumps(rows, indent=2))
    else:
        show(table(list(columns.values()), [[_cell(key, row[key]) for key in columns] for row in rows]))
