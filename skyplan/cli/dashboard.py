"""dashboard."""

from typing import Annotated

import typer

from .common import Common, command
from .server import require_extra

app = typer.Typer()


@command(app, example="skyplan dashboard")
def dashboard(
    common: Common,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port. By default, a free one.", metavar="N")] = 0,
) -> None:
    """Serve this project's pages on loopback, behind a one-time link.

    For a project on a team server, it prints the address of the project's page there.
    """
    from skyplan.spec.document import find_spec
    from skyplan_schemas.remote import Source

    project = common.open()
    if project.backend and project.backend.server:
        print(f"{project.backend.server.rstrip('/')}/w/{project.backend.workspace}/p/{project.name}")
        return
    require_extra()
    from skyplan.server.dashboard.own import serve_own

    inputs = project.inputs
    source = Source(
        # Nothing is uploaded: the files are read where they are.
        bundle="0" * 64,
        spec=str(find_spec(common.file) or project.folder),
        variables=dict(inputs.variables),
        var_files=[*map(str, inputs.var_files)],
        envs=dict(inputs.envs),
        secrets=dict(inputs.secrets),
        env_file_values=inputs.from_env_files,
    )
    serve_own(project.caller.name, project.name, source, port)
