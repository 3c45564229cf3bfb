"""What is common to the parents that own one machine: the controller and the gateway."""

from skyplan_schemas.addresses import Address
from skyplan_schemas.records import ClusterRecord, Recorded
from skyplan_schemas.request import ClusterRequest
from skyplan_schemas.world import World

from .absorb import Absorbed, absorb

# The settings with which a provider gives every machine an identity.
IDENTITY_KEYS = ("instance_profile", "service_account", "managed_identity")


def machine_of(parent: Address, state: Recorded) -> ClusterRecord | None:
    return next((record for record in state.clusters.values() if record.parent == parent), None)


def seen_machine(parent: Address, world: World) -> Absorbed | None:
    if (child := machine_of(parent, world.recorded)) is None:
        return None
    return absorb(child, world.observation, world.recorded, world.traits(child.placement.provider))


def fixed_part(machine: ClusterRequest) -> object:
    """What cannot change while the machine stays."""
    return [choice.but(labels={}, autostop=None) for choice in machine.resources], machine.config, machine.ssh.user
