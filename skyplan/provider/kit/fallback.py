"""The script that a create call gives a machine, which stops it if no agent comes to guard it.

docs/providers/fallback.md describes it. The engine puts the limits into `Batch.launch`, so that a create that is sent
again is the same request whatever the spec says by then.
"""

import base64
import gzip
import re

from skyplan.provider.base import Cluster
from skyplan.transport.base import shell_file
from skyplan_schemas.fallback import KEY as KEY
from skyplan_schemas.fallback import Limits
from skyplan_schemas.machines import Batch

POWER_OFF = "shutdown -P now || poweroff"


__all__ = ["by_program", "is_armed", "user_data", "watchdog", "without_comments"]


def orders_name(uid: str) -> str:
    """An image that was made from another cluster's node holds that cluster's orders."""
    return f"fallback-{uid}"


def is_armed(batch: Batch) -> bool:
    return KEY in batch.launch


def without_comments(script: str) -> str:
    """Vendors limit the size of a start script."""
    return re.sub(r"(?m)^ *(# .*)?\n", "", script)


def watchdog(cluster: Cluster, batch: Batch, stop: str = POWER_OFF, *, delay: int = 0) -> str:
    """Shell that starts the fallback in the background, to be run at every boot. It is empty if the batch has none.

    `stop` is shell that ends the node's billing, and terminates the node if `$down` is "yes". It is run again each
    minute for as long as the node is up. `delay` adds minutes to the wait.
    """
    if not is_armed(batch):
        return ""
    armed = batch.launch[KEY]
    idle, lifetime, down = Limits(*armed["limits"]).words()
    values = f"name={orders_name(cluster.ownership.uid)} patience={armed['patience'] + delay}"
    values += f" idle={idle} lifetime={lifetime} down={down}"
    loop = without_comments(shell_file(__file__, "fallback.sh"))
    return f"(\n{values}\nstop_node() {{\n{stop}\n}}\n{loop}) </dev/null >/dev/null 2>&1 &\n"


def by_program(program: str, function: str = "rest") -> str:
    """A `stop` that calls a function of a node's program, which takes `down`."""
    call = f"import sys\n{function}(sys.argv[1] == 'yes')"
    return f"python3 -I - \"$down\" <<'END_OF_PROGRAM'\n{program}\n{call}\nEND_OF_PROGRAM"


def packed(script: str) -> str:
    """The same script in fewer characters, on one line."""
    data = base64.b64encode(gzip.compress(script.encode(), mtime=0)).decode()
    return f"echo {data} | base64 -d | gzip -d | sh\n" if script else ""


def user_data(script: str, other: str = "") -> str:
    """For cloud-init: `other`, which is a cloud-config or a shell script, and `script` at every boot.

    A boot hook, unlike `bootcmd`, replaces nothing in the image's own configuration.
    """
    hook = script and f"#cloud-boothook\n#!/bin/sh\n{script}"
    if not (hook and other):
        return hook or other
    from email.mime.multipart import MIMEMultipart
    from email.mime.text import MIMEText

    # A random boundary would make a repeated create another request.
    message = MIMEMultipart(boundary="skyplan-part")
    message.attach(MIMEText(hook, "cloud-boothook"))
    message.attach(MIMEText(other, "cloud-config" if other.startswith("#cloud-config") else "x-shellscript"))
    return message.as_string()
