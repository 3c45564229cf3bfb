"""A claimed plan on its way to the engine: checked against the world as it is now, run, and remembered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from skyplan.engine.ceiling import within_stated_prices
from skyplan.engine.events import Event, EventKind, Outcome
from skyplan.engine.kind import Seen
from skyplan.engine.run import Run
from skyplan.kinds import kinds_for
from skyplan.kinds.cluster.planning.strays import expired_tombstones
from skyplan.setup.secrets import Masker
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError
from skyplan_schemas.plan import Action, Plan
from skyplan_schemas.records import ClusterRecord, Record, Usage
from skyplan_schemas.request import ProviderEntry
from skyplan_schemas.world import Observation, World
from skyplan_state.database import StateError
from skyplan_state.edits import Edit, Settings
from skyplan_state.store import Store

from .controllers import wake_controller
from .scrubbing import scrub_state
from .session import ApplyOptions, Session, output_values


@dataclass
class Application:
    session: Session
    store: Store
    options: ApplyOptions

    def carry_out(self, plan: Plan) -> Outcome:
        session, store = self.session, self.store
        session.refuse_guarded(plan)
        if not store.durable and any(change.ranks(Action.CREATE, Action.TERMINATE) for change in plan.changes):
            raise SkyplanError("this needs new machines, and you may only read the state", "Ask whoever applies.")
        observation = session.observe_for(plan)
        world = session.world(observation)
        if not session.made(plan):
            plan = within_stated_prices(plan, session.kinds, world)
        seen = session.seen(world)
        self._check(plan, seen, world)
        if workspace := session.project.caller.workspace:
            from .workspace_rules import check_in_workspace

            check_in_workspace(plan, workspace, session, seen, world)
        if gate := session.project.caller.gate:
            from .commitment import commitment_of

            gate.admit(plan, self.options.command, commitment_of(plan, seen, session.kinds, world))
        has_spec = self.options.command in ("apply", "destroy")
        if has_spec and (scrubbed := scrub_state(session.stored, store, plan, session.project)):
            session.stored = session.stored.with_records(*scrubbed)
            session.state = session.state.with_records(*scrubbed)
            seen = session.seen(session.world(observation))
        self._record_refresh(plan, observation, seen)
        outcome = self._run(plan) if plan.changes else Outcome()
        stuck = {notice.name for notice in plan.errors}
        outcome.skipped += [(change, change.reasons[0]) for change in plan.pending if change.name in stuck]
        outcome.outputs = output_values(store.read())
        if plan.changes:
            self._remember(outcome)
        if has_spec and not self.options.halt.is_set():
            self._wake_controller()
        if plan.basis.expired_results and not self.options.halt.is_set():
            from .retention import delete_expired_results

            delete_expired_results(plan, session.project, store.read(), self.options.listener)
        return outcome

    def _wake_controller(self) -> None:
        wake_controller(self.session.project, store=self.store, may_start=self.options.starts_controller)

    def _check(self, plan: Plan, seen: Sequence[Seen[Any]], world: World) -> None:
        problems: list[Problem] = []
        present = {*(change.kind for change in plan.changes), *(item.record.kind for item in seen)}
        for name, kind in kinds_for(present).items():
            own = {item.record.uid: item for item in seen if item.record.kind == name}
            problems += kind.check(plan, own, world, self.session.access)
        if problems:
            raise ProblemsError(problems)

    def _run(self, plan: Plan) -> Outcome:
        # An apply with nothing to do does not pay for importing this.
        from skyplan.engine.schedule import run_changes

        session, options = self.session, self.options
        secrets = [
            value for change in plan.changes for value in session.kinds[change.kind].secrets(change, session.access)
        ]
        run = Run(
            session.project.name,
            self.store,
            session.providers,
            session.local_inputs,
            options.listener,
            options.halt,
            Masker(secrets),
            options.retry_until_up,
            self._wake_controller,
        )
        return run_changes(run, plan, session.kinds, options.parallelism)

    def _record_settings(self, plan: Plan) -> dict[str, ProviderEntry]:
        """Returns the recorded providers whose settings the plan has replaced."""
        session, state = self.session, self.store.read()
        accounts = session.observer.accounts
        entries = {
            name: entry.but(account=entry.account or accounts.get(name)) for name, entry in plan.basis.providers.items()
        }
        entries = {name: entry for name, entry in entries.items() if state.providers.get(name) != entry}
        settings = Settings()
        if session.state.outdated and not state.outdated:
            # Its serial may now overtake the one by which it was found out.
            settings["outdated"] = True
        if plan.basis.outputs is not None and plan.basis.outputs != state.outputs:
            settings["outputs"] = plan.basis.outputs
        policy = plan.basis.policy.model_dump(mode="json", exclude_defaults=True)
        if self.options.command == "apply" and policy != state.policy:
            settings["policy"] = policy
        # The first write also gives the state its id, which tags whatever is made.
        if plan.changes and (session.project.spec_file not in ("", state.spec_file) or not state.owner):
            settings["spec_file"] = session.project.spec_file
        if not ((entries or settings) and (plan.changes or "outputs" in settings or state.owner)):
            return {}
        replaced = {name: was for name, was in state.providers.items() if was.config != entries.get(name, was).config}
        before = [record for record in session.stored.clusters.values() if record.placement.provider in replaced]
        noted = [_with_old_settings(record, replaced) for record in before if record.made_with is None]
        taken = self.store.write_if_unchanged(Edit(noted, providers=entries, settings=settings), session.stored)
        session.stored = session.stored.with_records(*(record for record in noted if record.uid not in taken))
        return replaced

    def _record_refresh(self, plan: Plan, observation: Observation, seen: Sequence[Seen[Any]]) -> None:
        """An apply that finds nothing new writes nothing."""
        session, replaced = self.session, self._record_settings(plan)
        touched = {change.work.uid for change in plan.changes}
        records: list[Record] = []
        usage: list[Usage] = []
        for item in seen:
            record, before = _with_old_settings(item.record, replaced), session.stored.version_of(item.record)
            # Drift that this plan leaves alone stays visible to the next.
            if record != before and (record.uid in touched or plan.basis.refresh_only or not item.drift):
                more_records, more_usage = session.kinds[record.kind].news(before, replace(item, record=record))
                records += more_records
                usage += more_usage
        expired = expired_tombstones(session.stored, observation)
        if records or expired:
            self.store.write_if_unchanged(Edit(records, expired, usage=usage, is_news=True), session.stored)

    def _remember(self, outcome: Outcome) -> None:
        events = [f"{change.action} {change.name}" for change in outcome.done]
        events += [f"{change.action} {change.name} (failed)" for change, _ in outcome.failed]
        try:
            self.store.log(self.session.project.history_entry(self.options.command, events))
        except StateError as error:
            self.options.listener(Event(EventKind.PROGRESS, self.session.project.name, error.message))


def _with_old_settings(record: Record, replaced: Mapping[str, ProviderEntry]) -> Record:
    """A cluster whose provider gets other settings keeps those that its machines were made with."""
    if isinstance(record, ClusterRecord) and record.made_with is None and record.placement.provider in replaced:
        return record.but(made_with=replaced[record.placement.provider].config)
    return record
