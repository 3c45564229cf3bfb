"""Projects on `local` and on pools of real sshd hosts."""

from contextlib import closing

import skyplan
from skyplan.api.access import current_record
from skyplan.api.session import reading
from skyplan.applying.handles import handle_of


def on(provider, **cluster):
    """The arguments of `Workspace.spec` for one cluster, "c", on a provider's block."""
    resources = {"infra": "lab", **cluster.pop("resources", {})}
    return {"top": {"providers": {"lab": provider}}, "c": {"resources": resources, **cluster}}


def self_stop_program(workspace, name="c"):
    with reading(skyplan.load(workspace.folder / "skyplan.yaml")) as session:
        record = current_record(session, name)
        handle = handle_of(record, session.state.project, session.state.owner)
        with closing(session.providers[record.placement.provider]) as provider:
            return provider.self_stop_program(handle)
