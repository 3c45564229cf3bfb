"""Secrets, files and the user's stages."""

from collections.abc import Iterator

from skyplan_schemas.request import fill_references

from ..steps import EVERY_BOOT, OWN, Needs, Step, digest_of, env_inputs


def host_steps(needs: Needs) -> list[Step]:
    files = needs.content.files
    return [
        Step(f"{OWN}secrets", env_inputs({}, needs.content, needs.addresses)),
        Step(f"{OWN}files", {"files": files} if files else {}),
    ]


def steps(needs: Needs) -> Iterator[Step]:
    earlier: dict[str, str] = {}
    for stage in needs.request.setup:
        inputs = {
            "its script": digest_of(fill_references(stage.run, needs.addresses)),
            **env_inputs(needs.request.envs | stage.envs, needs.content, needs.addresses),
            **needs.content.watched.get(stage.name, {}),
            **earlier,
            **({EVERY_BOOT: "yes"} if stage.every_boot else {}),
        }
        step = Step(stage.name, inputs, stage, stage.nodes)
        earlier = {"an earlier stage": str(step.digest)}
        yield step


def obstacles(needs: Needs) -> Iterator[str]:
    request = needs.request
    unbuilt = {
        "resources.image_id: docker": needs.resources.container,
        "workdir.url": request.workdir is not None and not isinstance(request.workdir, str),
        "timeout and retries": any(stage.timeout or stage.retries for stage in request.setup),
        "disable_ecc": request.disable_ecc,
        **{f"config.{key}": key in request.config for key in ("docker", "nvidia_gpus")},
    }
    yield from (f'"{key}" is not built yet' for key, wanted in unbuilt.items() if wanted)
    if not needs.traits.own_machines and "absolute paths" not in needs.traits.honours:
        for path in request.file_mounts:
            if path.startswith("/"):
                yield f'"file_mounts" cannot reach {path} on {needs.offer.provider}, where a node has only its own ~'
