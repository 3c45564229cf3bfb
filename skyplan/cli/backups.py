"""`server backup` and `server restore`."""

from pathlib import Path
from typing import Annotated

import typer

from .server import Data, app, config_for, require_extra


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
