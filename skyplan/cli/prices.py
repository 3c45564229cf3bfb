"""offers, cost and catalog."""

import typer

app = typer.Typer()
