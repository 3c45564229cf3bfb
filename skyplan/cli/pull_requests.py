"""comment and schema."""

import typer

from skyplan_schemas.errors import SkyplanError

app = typer.Typer()


def annotate(error: SkyplanError) -> None:
    """Called with the error that ends a command."""
