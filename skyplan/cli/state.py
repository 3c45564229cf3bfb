"""The `state` commands."""

import typer

from .common import ClusterName, Common, command

app = typer.Typer(help="Look into the state, or repair it.", epilog="Example: skyplan state list")


@command(app, "list", example="skyplan state list")
def list_names(common: Common) -> None:
    """Print the name of each cluster and volume in the state."""
    state = common.open().home.read()
    for name in sorted(state.by_name()):
        print(name)
    for name in sorted(volume.name for volume in state.volumes.values()):
        print(f"volume/{name}")


@command(app, example="skyplan state show trainer")
def show(common: Common, name: ClusterName) -> None:
    """Print all that the state holds about a cluster, as JSON."""
    from skyplan.api.project import applied_cluster
    from skyplan.render.as_json import dumps

    state = common.open().home.read()
    volume = next((volume for volume in state.volumes.values() if name == f"volume/{volume.name}"), None)
    print(dumps((volume or applied_cluster(state, name)).model_dump(mode="json")))
