"""ssh-config and port-forward."""

import typer

app = typer.Typer()
