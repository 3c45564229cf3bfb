"""One package for each kind of resource. Its `kind.py` has a `KIND`, which is found by being here."""

import pkgutil
from collections.abc import Container, Iterable
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module

from skyplan.engine.kind import Kinds
from skyplan_schemas.records import ON_DEMAND


def _found(*, without: Container[str] = ()) -> Kinds:
    packages = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    wanted = [name for name in packages if name not in without]
    found = {kind.name: kind for kind in (import_module(f"{__name__}.{name}.kind").KIND for name in wanted)}
    order = TopologicalSorter({name: kind.plans_after for name, kind in found.items()}).static_order()
    return {name: found[name] for name in order if name in found}


@cache
def all_kinds() -> Kinds:
    return _found()


def kinds_for(names: Iterable[str]) -> Kinds:
    """Enough to load and plan these. Those in `ON_DEMAND` refer to each other, so they come together."""
    return all_kinds() if any(name in ON_DEMAND for name in names) else _found(without=ON_DEMAND)
