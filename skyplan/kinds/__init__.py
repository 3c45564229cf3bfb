"""One package for each kind of resource. Its `kind.py` has a `KIND`, which is found by being here."""

import pkgutil
from collections.abc import Iterable, Iterator
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from typing import Any

from skyplan.engine.kind import Kind, Kinds
from skyplan_schemas.records import ON_DEMAND


@cache
def _found(*, on_demand_too: bool) -> Kinds:
    packages = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    wanted = [name for name in packages if on_demand_too or name not in ON_DEMAND]
    found = {kind.name: kind for kind in (import_module(f"{__name__}.{name}.kind").KIND for name in wanted)}
    order = TopologicalSorter({name: kind.plans_after for name, kind in found.items()}).static_order()
    return {name: found[name] for name in order if name in found}


def all_kinds() -> Kinds:
    return _found(on_demand_too=True)


def kinds_for(names: Iterable[str]) -> Kinds:
    """Enough to load and plan these. Those in `ON_DEMAND` refer to each other, so they come together."""
    return _found(on_demand_too=any(name in ON_DEMAND for name in names))


class LazyKinds(Kinds):
    """All the kinds. Looking one up imports only what that one needs."""

    def __getitem__(self, name: str) -> Kind[Any, Any, Any]:
        return kinds_for([name])[name]

    def __iter__(self) -> Iterator[str]:
        return iter(all_kinds())

    def __len__(self) -> int:
        return len(all_kinds())
