"""offers, cost and catalog."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skyplan_schemas.errors import SkyplanError

from .common import Common, Format, FormatFlag, command, duration

if TYPE_CHECKING:
    from skyplan.operations.prices import Wish
    from skyplan.operations.project import Project
    from skyplan_schemas.request import ResourceRequest

app = typer.Typer()
catalog = typer.Typer(help="The price catalog.", epilog="Example: skyplan catalog update")


def _filter(*names: str, help: str, metavar: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def project_if_any(common: Common) -> "Project | None":
    from skyplan.spec.document import find_spec

    return common.open() if find_spec(common.file) else None


def _request(accelerators: str | None, **keys: object) -> "ResourceRequest":
    from skyplan.spec.diagnostics import check
    from skyplan_schemas.errors import Problem, ProblemsError
    from skyplan_schemas.request import ResourceRequest
    from skyplan_schemas.resources import Choice

    problems: list[Problem] = []
    if not (choice := check(Choice, {"accelerators": accelerators, **keys}, "", problems)):
        raise ProblemsError(Problem(p.message, p.hint, path=f"--{p.path.replace('_', '-')}") for p in problems)
    cards = choice.accelerators.options[0] if choice.accelerators else None
    return ResourceRequest(**{key: getattr(choice, key) for key in keys}, accelerators=cards)


def cards_in(texts: Iterable[str]) -> list[str]:
    return [card for text in texts for written in text.strip("{}[] ").split(",") if (card := written.strip())]


def wishes_for(cards: Sequence[str], **keys: object) -> "list[Wish]":
    from skyplan.operations.prices import Wish

    return [Wish(_request(card or None, **keys), not re.search(r":[\s0-9.]+$", card)) for card in cards or [""]]


@command(app, example="skyplan offers --gpus A100:8,H100:8 --infra aws")
def offers(
    common: Common,
    accelerators: Annotated[
        list[str] | None,
        _filter("--accelerators", "--gpus", help="Such as A100, A100:8, 80GB+ or L4,H100.", metavar="GPUS"),
    ] = None,
    infra: Annotated[str | None, _filter("--infra", help="PROVIDER[/REGION[/ZONE]].", metavar="PLACE")] = None,
    cpus: Annotated[str | None, _filter("--cpus", help="Such as 4 or 4+.", metavar="N")] = None,
    memory: Annotated[str | None, _filter("--memory", help="Such as 32, 32+ or 4x.", metavar="GB")] = None,
    instance_type: Annotated[str | None, _filter("--instance-type", help="Only this type.", metavar="NAME")] = None,
    max_hourly_cost: Annotated[
        str | None, _filter("--max-hourly-cost", help="The most that a node may cost.", metavar="USD")
    ] = None,
    arch: Annotated[str | None, _filter("--arch", help="x86_64 or arm64.", metavar="ARCH")] = None,
    use_spot: Annotated[bool, typer.Option("--use-spot", help="List spot prices.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="List every machine in every zone, those that a plan passes over too.")
    ] = False,
    format: FormatFlag = Format.TEXT,
) -> None:
    """List the machines that a plan would choose from, cheapest first."""
    from skyplan.operations.prices import list_offers, variants_among
    from skyplan.render.as_json import PRIVATE_TO_OFFERS, dumps
    from skyplan.render.prices import offer_lines
    from skyplan.render.terminal import line, show

    keys = {"cpus": cpus, "memory": memory, "instance_type": instance_type, "max_hourly_cost": max_hourly_cost}
    cards = cards_in(accelerators or ())
    wishes = wishes_for(cards, use_spot=use_spot, arch=arch, **keys)
    found, notices = list_offers(common.caller, project_if_any(common), infra, wishes)
    if format == Format.JSON:
        hidden = {"data", "choice", "disk_price", "stopped_price", "can_stop", "stop_erases", "boot_erases", "hosts"}
        listed = [
            offer.model_dump(exclude={*hidden, *PRIVATE_TO_OFFERS})
            | {"host": offer.host, "passed_over": offer.passed_over or None}
            for offer in found
        ]
        print(dumps({"format_version": 1, "offers": listed, "warnings": [notice.model_dump() for notice in notices]}))
    else:
        show(offer_lines(found, everything=everything, each_card=any(cards), variants=variants_among(found, wishes)))
        show([line(("Warning: ", "bold yellow"), notice.message) for notice in notices], stderr=True)


@command(app, example="skyplan cost --since 30d --by label:team")
def cost(
    common: Common,
    since: Annotated[str | None, _filter("--since", help="Only this far back, such as 30d.", metavar="TIME")] = None,
    by: Annotated[str | None, _filter("--by", help="Add up by label:KEY, project or name.", metavar="WHAT")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Count every project that can be found.")] = False,
    format: FormatFlag = Format.TEXT,
) -> None:
    """Estimate what each cluster has spent, terminated ones included. It asks the providers what has stopped."""
    from skyplan.operations.spending import spending
    from skyplan.render.as_json import dumps
    from skyplan.render.prices import spending_lines
    from skyplan.render.terminal import show

    if by not in (None, "name", "project") and not (by and by.startswith("label:") and by != "label:"):
        raise SkyplanError(f'--by: cannot add up by "{by}"', "Write label:KEY, such as label:team, or project or name.")
    within = None if since is None else duration("--since", since)
    if everything:
        from skyplan.operations.all_spending import all_spending

        found = all_spending(common.caller, project_if_any(common), within, by or "project")
    else:
        found = spending(common.open(), within, by=by or "name")
    if format == Format.JSON:
        print(dumps(found.model_dump(mode="json")))
    else:
        show(spending_lines(found))


@command(catalog, example="skyplan catalog update aws gcp")
def update(
    common: Common,
    providers: Annotated[
        list[str] | None, typer.Argument(help="Only these providers.", metavar="[PROVIDER]...", show_default=False)
    ] = None,
) -> None:
    """Download the prices again, whatever their age."""
    from skyplan.operations.prices import update_catalog
    from skyplan.render.terminal import show

    results = update_catalog(project_if_any(common), providers or ())
    show(f"{name}: {result}" for name, result in results if isinstance(result, str))
    if failed := [(name, result) for name, result in results if isinstance(result, SkyplanError)]:
        causes = "".join(f"\n  {name}: {error.message}" for name, error in failed)
        raise SkyplanError(f"some prices were not updated:{causes}", failed[0][1].hint)
