"""Offers and spending, for a person."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from skyplan_schemas.addresses import Address, KindName
from skyplan_schemas.machines import Offer
from skyplan_schemas.spending import Group, Spending, Spent

from . import words
from .terminal import fold, line, screen_width, table

_SHOWN = 25
_AMOUNTS = ("NODE HOURS", "MACHINES", "DISKS", "NOW")


def _number(value: float | None) -> str:
    return "-" if value is None else f"{round(value, 1):g}"


def _card(offer: Offer) -> str:
    return (offer.accelerators or "").rpartition(":")[0]


def _offer_row(offer: Offer, place: str) -> list[str]:
    reason = offer.passed_over
    return [
        place,
        " ".join(filter(None, [offer.instance_type or offer.host or "-", "spot" if offer.use_spot else ""])),
        offer.accelerators or "-",
        _number(offer.accelerator_memory),
        _number(offer.cpus),
        _number(offer.memory),
        words.rate(offer.price),
        _number(offer.available),
        "; ".join(filter(None, [" ".join(offer.note.split()), reason and f"a plan passes it over: {reason}"])),
    ]


def shortlist(offers: Sequence[Offer], *, each_card: bool) -> list[tuple[Offer, str]]:
    """Each kind of machine once, with the place where it is cheapest."""
    usual = [offer for offer in offers if not offer.passed_over]
    kinds = [(o.provider, o.instance_type, o.accelerators, o.host, o.note) for o in usual]
    regions = Counter(kind for kind, _ in set(zip(kinds, (offer.region for offer in usual), strict=True)))
    cheapest: dict[object, tuple[Offer, str]] = {}
    for kind, offer in zip(kinds, usual, strict=True):
        cheapest.setdefault(
            kind, (offer, f"{offer.site} (+{regions[kind] - 1})" if regions[kind] > 1 else str(offer.site))
        )
    # A pool's hosts are all shown.
    shown = [pair for rank, pair in enumerate(cheapest.values()) if rank < _SHOWN or pair[0].price == 0]
    if each_card:
        # A cheap card must not crowd out the others that were asked for.
        cards = {_card(offer) for offer, _ in shown}
        dearer = {_card(pair[0]): pair for pair in reversed(cheapest.values()) if _card(pair[0]) not in cards}
        shown += sorted(dearer.values(), key=lambda pair: (pair[0].price is None, pair[0].price or 0))
    return shown


def offer_lines(
    offers: Sequence[Offer], *, everything: bool, each_card: bool = False, variants: Sequence[str] = ()
) -> list[Text]:
    if not offers:
        return [line("Nothing is on offer.")]
    shown = [(offer, offer.infra) for offer in offers] if everything else shortlist(offers, each_card=each_card)
    header = ["INFRA", "MACHINE", "ACCELERATORS", "GB EACH", "VCPUS", "GB", "PRICE", "FREE", "NOTE"]
    rows = [_offer_row(*pair) for pair in shown]
    used = [column for column in range(len(header)) if any(row[column] not in ("", "-") for row in rows)]
    lines = table([header[column] for column in used], [[row[column] for column in used] for row in rows])
    notes = []
    if len(shown) < len(offers):
        notes.append(f"(+N) is how many more regions have it. --all lists all {len(offers):,} offers.")
    if not everything and any(offer.passed_over for offer in offers):
        left_out = "Arm, shared-core and small machines are left out, as a plan passes them over."
        notes.append(f"{left_out} --arch, --cpus and --memory ask for them.")
    if variants:
        notes.append(f"A spec gets a variant only by its own name: {', '.join(variants)}.")
    return [
        *lines,
        *([line()] if notes else []),
        *(part for note in notes for part in fold(line(note), screen_width())),
    ]


def _with_disks(machines: float | None, disks: float | None) -> str:
    if disks is None:
        return f"{words.rate(machines)} + disks"
    return words.rate(None if machines is None else machines + disks)


def _amounts(item: Spent | Group, *, ended: bool = False) -> list[str]:
    now = "-" if ended else _with_disks(item.hourly_cost, item.hourly_storage_cost)
    return [f"{item.node_hours:,.2f}", words.dollars(item.cost), words.dollars(item.storage_cost), now]


def _by_name(spending: Spending) -> list[Text]:
    """The machines of a job, a pool or a service share one row."""
    groups, rows = {group.name: group for group in spending.groups}, []
    children: dict[tuple[str, Address], list[Spent]] = {}

    def named(project: str, name: str) -> str:
        return name if spending.project else f"{project}/{name}"

    for item in (*spending.clusters, *spending.volumes):
        if item.parent:
            children.setdefault((item.project, item.parent), []).append(item)
        else:
            name = named(item.project, f"{item.name} (volume)" if item.kind == KindName.VOLUME else item.name)
            rows.append([name, item.status, f"{item.hours:,.2f}", *_amounts(item, ended=bool(item.until))])
    for (project, parent), items in children.items():
        ended = all(item.until for item in items)
        status = "terminated" if ended else f"{sum(item.status == 'running' for item in items)} running"
        amounts = _amounts(groups[named(project, parent)], ended=ended)
        rows.append([named(project, f"{parent.name} ({parent.kind})"), status, "-", *amounts])
    return table(["NAME", "STATUS", "HOURS UP", *_AMOUNTS], rows)


def _by_group(spending: Spending) -> list[Text]:
    rows = [[group.name or "(none)", str(group.count), *_amounts(group)] for group in spending.groups]
    return table([spending.by.removeprefix("label:").upper(), "RESOURCES", *_AMOUNTS], rows)


def spending_lines(spending: Spending) -> list[Text]:
    items = [*spending.clusters, *spending.volumes]
    notes = [line(("Warning: ", "bold yellow"), notice.message) for notice in spending.warnings]
    if not items:
        nothing = f'The project "{spending.project}" has spent nothing.'
        return notes or [line(nothing if spending.project else "No project has spent anything.")]
    totals = []
    for what, amounts in (("machines", [i.cost for i in items]), ("disks", [i.storage_cost for i in items])):
        unknown = f" (and {amounts.count(None)} at an unknown price)" if None in amounts else ""
        totals.append(f"{words.dollars(sum(filter(None, amounts)))} on {what}{unknown}")
    notes.insert(0, line(("Spent: ", "bold"), f"{', '.join(totals)}. These are estimates from list prices."))
    return [
        *(_by_name(spending) if spending.by == "name" else _by_group(spending)),
        line(),
        *(part for note in notes for part in fold(note, screen_width(), "  ")),
    ]
