"""Who may log in to a node."""

from skyplan import provider
from skyplan.nodes.link import Link, node_script
from skyplan.planning.features.keys import STEP
from skyplan.planning.steps import Step
from skyplan.provider.transport import shell_file
from skyplan_schemas.errors import SkyplanError

from .machines import Machines, StepRunner

_LOCKS_OUT = 4


def _admit(machines: Machines, link: Link, step: Step) -> str:
    keys = machines.record.request.ssh.authorized_keys if step.inputs else []
    script = shell_file(provider.__file__, "authorized_keys.sh") + node_script("team_keys.sh")
    login_key = getattr(link.host.transport, "login_key", None) or ""
    result = link.host.run(script, [step.name, step.digest or "", "\n".join(keys), login_key])
    if result.status == _LOCKS_OUT:
        raise SkyplanError(
            "`ssh.authorized_keys` no longer has the key that this run logs in with, so no key was changed",
            "Put that key back, or apply with one that stays, such as the key that made the cluster.",
        )
    result.check("write authorized_keys")
    return f"{len(keys)} key(s)"


RUNNERS: dict[str, StepRunner] = {STEP: _admit}
