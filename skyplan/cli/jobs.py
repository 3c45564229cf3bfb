"""exec, logs, jobs and reconcile."""

import typer

app = typer.Typer()
