"""One look at the state and the providers, from which a plan is made and, once it is claimed, applied."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from skyplan.catalog.market import Market
from skyplan.catalog.recorded_prices import with_on_demand_prices
from skyplan.engine.events import Listener, Outcome
from skyplan.engine.guards import guarded_losses
from skyplan.engine.kind import Kinds, Seen
from skyplan.engine.observe import Observer
from skyplan.engine.planner import make_plan
from skyplan.engine.preconditions import AGAIN, StaleError, check_applicable, claim_plan
from skyplan.engine.run import Access
from skyplan.kinds import LazyKinds, kinds_for
from skyplan.kinds.cluster.planning.absorb import Absorbed, absorb
from skyplan.kinds.cluster.planning.references import addresses_in
from skyplan.provider.registry import Providers
from skyplan.provider.room import CountsRoom
from skyplan_schemas.errors import ProblemsError, SkyplanError
from skyplan_schemas.machines import Move, Site
from skyplan_schemas.plan import Action, Notice, Plan
from skyplan_schemas.records import Recorded, provider_key
from skyplan_schemas.request import REFERENCE, Desired, fill_references
from skyplan_schemas.world import Observation, Options, World
from skyplan_state import latest
from skyplan_state.store import Store

from . import known_projects
from .as_first_applied import as_first_applied
from .controllers import controller_status, notices
from .heads import with_heads
from .outcomes import with_seen_outcomes
from .project import Project
from .scrubbing import scrubbed_for_planning

# A plan older than this, such as one that waited for a person, is checked against a new listing.
_FRESH_SECONDS = 5
# How often a command plans again because other writers keep changing what it acts on.
_MOST_PLANS = 10
DEFAULT_PARALLELISM = 16


@dataclass(frozen=True)
class ApplyOptions:
    command: str = "apply"
    parallelism: int = DEFAULT_PARALLELISM
    retry_until_up: bool = False
    listener: Listener = lambda event: None
    halt: threading.Event = field(default_factory=threading.Event)
    starts_controller: bool = True


def output_values(state: Recorded) -> dict[str, str | None]:
    """An output is null while an address in it is not known."""
    values: dict[str, str | None] = {}
    for name, text in state.outputs.items():
        known = addresses_in(state, REFERENCE.findall(text))
        values[name] = None if None in known.values() else fill_references(text, known)
    return values


def sites_to_try(plan: Plan) -> set[Site]:
    kinds = kinds_for(change.kind for change in plan.changes)
    creating = [
        change
        for change in plan.changes
        if change.ranks(Action.CREATE)
        or change.action == Action.CREATE
        or (kinds[change.kind].is_controlled and not change.removes)
    ]
    return {offer.site for change in creating for offer in change.offers}


class Session:
    def __init__(self, project: Project, state: Recorded, store: Store | None = None) -> None:
        self.project = project
        self.store = store
        self.kinds = LazyKinds()
        self.stored = state
        """The state as it was read."""
        state = with_on_demand_prices(with_seen_outcomes(project, state))
        # An account is pinned only while something lives in it.
        in_use = state.providers_in_use()
        needed = in_use | {site.provider for site in state.sites()}
        kept = {name: entry for name, entry in state.providers.items() if name in needed}
        self.state = replace(
            state,
            providers={name: entry if name in in_use else entry.but(account=None) for name, entry in kept.items()},
            outdated=state.outdated or latest.is_behind(project.home, state.owner, state.serial),
        )
        """The same, as plans see it."""
        self.providers = project.providers(self.state)
        self.local_inputs = project.local_inputs()
        self.observer = Observer(self.providers, self.state)
        self._observed_at: float | None = None
        self._made: Plan | None = None
        self._claimed: Plan | None = None

    def close(self) -> None:
        self.providers.close()

    @property
    def _state_is_shared(self) -> bool:
        """Between people who each have a key of their own. A team server uses one key for all."""
        return self.project.backend is not None and not self.project.backend.server

    @property
    def access(self) -> Access:
        return Access(self.providers, self.local_inputs, state_is_shared=self._state_is_shared)

    def observe(self, sites: set[Site] | None = None) -> Observation:
        return self.observer.look(self.state.sites() | (sites or set()), self.state.providers_in_use())

    def absorbed(self, observation: Observation) -> dict[str, Absorbed]:
        return {
            uid: absorb(record, observation, self.state, self.providers.traits(record.placement.provider))
            for uid, record in self.state.clusters.items()
        }

    def seen(self, world: World) -> list[Seen[Any]]:
        """Every record, brought up to date."""
        return [self.kinds[record.kind].observe(record, world) for record in self.state.records()]

    def world(self, observation: Observation, desired: Desired | None = None, market: Market | None = None) -> World:
        desired = desired or Desired(self.project.name)
        market = market or Market(self.providers, desired)
        return World(
            desired,
            self.state,
            observation,
            market.traits,
            market.offers,
            self.local_inputs.content,
            quote_volume=market.quote_volume,
            count_room=self._count_room,
            changed_meanwhile=self._changed_meanwhile,
            state_is_shared=self._state_is_shared,
        )

    def _changed_meanwhile(self) -> set[str]:
        now, then = self.project.home.read(), self.stored
        return {
            record.uid
            for record in (*now.records(), *then.records())
            if now.version_of(record) != then.version_of(record)
        }

    def _after_looking_further(self, plan: Plan, world: World, kinds: Kinds) -> Plan:
        """Before creating anywhere, or saying that nothing is left, look for machines that this state lacks."""
        observation = world.observation
        sites = self.places_to_look(world.desired) if world.options.destroy else sites_to_try(plan)
        if unlisted := sites - observation.views.keys() - observation.silent.keys():
            needed = {change.placement.provider for change in plan.changes if change.placement}
            world = replace(world, observation=self.observer.look(unlisted, needed))
            plan = make_plan(world, kinds)
        answers = {name: found for name, kind in kinds.items() if (found := kind.look(plan, world, self.access))}
        if answers:
            plan = make_plan(replace(world, observation=replace(world.observation, answers=answers)), kinds)
        return plan

    def plan(self, desired: Desired, options: Options, *, refresh: bool = True, offline: bool = False) -> Plan:
        desired = as_first_applied(desired, self.state)
        self.state, desired = scrubbed_for_planning(self.state, desired, options, self.project)
        self.observer.volumes_wanted = bool(desired.volumes)
        refresh = refresh and not offline
        market = Market(self.providers, desired, offline=offline)
        observation = self.observe() if refresh else Observation(time.time(), refreshed=False)
        if refresh and not (options.destroy or options.park):
            observation = with_heads(self, observation)
        world = replace(self.world(observation, desired, market), options=options)
        kinds = kinds_for([*desired.requests, *self.state.resources])
        plan = make_plan(world, kinds)
        if refresh:
            plan = self._after_looking_further(plan, world, kinds)
        self.refuse_guarded(plan)
        used = sorted({site.provider for site in sites_to_try(plan)} | self.state.providers.keys())
        entries = {
            name: self.providers.entry(name).but(account=self.observer.accounts.get(name) or self._pinned(name))
            for name in used
        }
        revisions = {key: self.state.revisions.get(key, 0) for key in map(provider_key, used)}
        controller = None if offline else controller_status(self.project, self.state)
        told = notices(self.project, self.state, controller, plan)
        plan = plan.but(
            controller=controller,
            basis=plan.basis.but(providers=entries, revisions=revisions | (plan.basis.revisions or {})),
            warnings=[*plan.warnings, *market.notices, *self._other_projects(), *self._copied(), *told],
            speculative="it was made with --offline, from the state alone" if offline else None,
        )
        if desired.retention is not None and not (
            offline or options.narrowed or options.destroy or plan.basis.refresh_only
        ):
            from .retention import with_expired_results

            plan = with_expired_results(plan, self.project, self.state, desired, desired.retention)
        if refresh:
            self._made, self._observed_at = plan, time.monotonic()
        return plan

    def _pinned(self, name: str) -> str | None:
        return self.state.providers[name].account if name in self.state.providers else None

    def _count_room(self, site: Site, moves: Sequence[Move]) -> Sequence[int] | None:
        provider = self.providers[site.provider]
        return provider.count_room(moves) if isinstance(provider, CountsRoom) else None

    def places_to_look(self, desired: Desired) -> set[Site]:
        from .strangers import places_to_look

        return places_to_look(desired, self.state, self.providers, Market(self.providers, desired).offers)

    def refuse_guarded(self, plan: Plan) -> None:
        """A guard holds as soon as it is in the spec, also against `stop` and a plan that was saved earlier."""
        if plan.destructive and (problems := list(guarded_losses(plan, self.project.guarded))):
            raise ProblemsError(problems)

    def _copied(self) -> Iterator[Notice]:
        if self.state.providers_in_use() and not self.store and (path := self.project.home.original()):
            yield Notice(code="copied-state", message=f"this state is a copy of {path}, so apply and destroy refuse it")

    def _other_projects(self) -> Iterator[Notice]:
        project = self.project
        for other in project.local_home.other_projects():
            if other.spec_file == project.spec_file and (
                machines := sum(len(r.nodes) for r in other.clusters.values())
            ):
                yield Notice(
                    code="other-project",
                    message=f'{project.spec_file} was also applied as the project "{other.project}", which still has'
                    f" {machines} machine(s). `skyplan destroy --project {other.project}` removes them",
                )

    def made(self, plan: Plan) -> bool:
        """Whether this session made the plan from a listing, as opposed to having been handed it."""
        return self._made is plan

    def claim(self, plan: Plan, timeout: float = 0) -> None:
        """Take what the plan acts on. Raises StaleError if any of it has changed since the plan was made."""
        assert self.store, "apply needs a store"
        if self._claimed is plan:
            return
        check_applicable(plan, self.state.project)
        if not self.made(plan):
            self.providers.close()
            self.providers = Providers(
                self.state.providers | plan.basis.providers, self.project.folder, self.project.caller
            )
            self.observer, self._observed_at = Observer(self.providers, self.state), None
        limited = plan.changes and plan.basis.policy.has_limits
        world = self.world(self.observe() if limited else Observation())
        seen = [item.record for item in self.seen(world)] if limited else []
        claim_plan(self.store, plan, self.kinds, replace(world, recorded=self.stored), timeout, seen)
        self._claimed = plan
        self._take_in_news(self.store)

    def _take_in_news(self, store: Store) -> None:
        """Another writer may have noted what it saw of these resources. A listing must be later than the state."""
        now, held = store.read(), store.held
        if now.version == self.stored.version or held is None:
            return
        news = [
            record
            for record in now.records()
            if held.covers(record.address) and record != self.stored.version_of(record)
        ]
        if news:
            self._observed_at = None
        self.stored = replace(self.stored.with_records(*news), owner=now.owner)
        self.state = replace(self.state.with_records(*news), owner=now.owner)

    def observe_for(self, plan: Plan) -> Observation:
        """Apply takes the providers as the plan had them, and the machines as they are now."""
        if self._observed_at is not None and time.monotonic() < self._observed_at + _FRESH_SECONDS:
            return self.observe()
        self.observer = Observer(self.providers, self.state)
        observation = self.observe(sites_to_try(plan))
        for name, entry in plan.basis.providers.items():
            if entry.account and (found := self.observer.accounts.get(name, entry.account)) != entry.account:
                message = f'the plan was made for the account {entry.account} of "{name}", and this is {found}'
                raise SkyplanError(message, AGAIN)
        return observation

    def apply(self, plan: Plan, options: ApplyOptions) -> Outcome:
        # A plan does not pay for importing what applies it.
        from .application import Application

        assert self.store, "apply needs a store"
        self.claim(plan)
        return Application(self, self.store, options).carry_out(plan)


@contextmanager
def reading(project: Project) -> Iterator[Session]:
    with closing(Session(project, project.home.read())) as session:
        yield session


@contextmanager
def session_on(project: Project, store: Store) -> Iterator[Session]:
    """It begins from the state as the store last saw it."""
    with closing(Session(project, store.read(), store)) as session:
        try:
            yield session
        finally:
            # An old copy must not make the latest one look old.
            if store.durable and not session.state.outdated and (now := store.read()).serial != session.state.serial:
                latest.remember(project.home, now.owner, now.serial)
                known_projects.remember(project)


@contextmanager
def writing(project: Project, command: str, lock_timeout: float = 0) -> Iterator[Session]:
    """A session that holds the whole project."""
    with project.home.locked(command, lock_timeout) as store, session_on(project, store) as session:
        yield session


@contextmanager
def claimed_plan(
    project: Project,
    command: str,
    make: Callable[[Session], Plan],
    lock_timeout: float = 0,
    *,
    may_only_read: bool = False,
) -> Iterator[tuple[Session, Plan]]:
    """Makes a plan and claims what it acts on. If another writer changes any of that first, it plans again.

    A plan that cannot be applied is handed over with no claim, to be shown.
    """
    deadline = time.monotonic() + lock_timeout
    with project.home.writer(command, may_only_read=may_only_read) as store:
        for attempt in range(1, _MOST_PLANS + 1):
            with session_on(project, store) as session:
                plan = make(session)
                try:
                    if not (plan.violations or plan.speculative):
                        session.claim(plan, max(0, deadline - time.monotonic()))
                except StaleError:
                    if attempt == _MOST_PLANS or not session.made(plan):
                        raise
                else:
                    yield session, plan
                    break
    # Only now has this writer let go of them.
    if any(session.kinds[change.kind].is_controlled for change in plan.changes):
        from .unused_bundles import delete_unused_bundles

        delete_unused_bundles(project, store.read())
