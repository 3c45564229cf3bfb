"""Brings a node's files up to date: it surveys the paths that changed, decides, and sends one tar stream."""

import posixpath
import secrets
import shlex
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from skyplan.setup.link import Link, flag, node_script, script_text
from skyplan.setup.steps.step import digest_of
from skyplan.transport.base import Result
from skyplan_schemas.errors import SkyplanError

from .archives import SharedArchives, archive
from .node_paths import folders_above, for_shell, is_within, listed, parent, parents, shown, to_local
from .sync_changes import Changes, Difference, decide
from .sync_journal import STAGING, Journal
from .sync_survey import ABSENT, Survey, calls
from .sync_sweep import batches_to_sweep, sweep_calls
from .tree import FOLDER, Entry

_LOOK_AGAIN, _NO_SUDO = 75, 77
_RETRIES, _MOST_NAMED, _MANY_PATHS = 3, 50, 1000


class _LookAgainError(SkyplanError):
    """The node is not as the client took it to be."""


def _check(result: Result, what: str) -> None:
    try:
        result.check(what)
    except SkyplanError as error:
        if result.status == _LOOK_AGAIN:
            raise _LookAgainError(error.message) from None
        raise


def _program(lines: Iterable[str]) -> str:
    return to_local("\n".join([script_text("sync_files.sh"), *lines]))


def _by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for path in sorted(paths):
        grouped.setdefault(parent(path), []).append(path)
    return grouped


def _new_stamp() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"


def _local_folders(path: str, wanted: Mapping[str, Entry]) -> dict[str, Entry]:
    """The folders from a file up to the root of the mount that it comes with."""
    folders, source = {}, wanted[path].source
    for folder in parents(path):
        source = posixpath.dirname(source)
        folders[folder] = Entry(source, FOLDER)
        if wanted.get(folder) == folders[folder]:
            return folders
    return {}


def _members(changes: Changes, wanted: Mapping[str, Entry], staged: Mapping[str, str]) -> dict[str, Entry]:
    """By name in the archive. A mount's new folders are members too, so that they arrive with their modes."""
    entries: dict[str, Entry] = {}
    for arrival, paths in changes.arrivals.items():
        inside = {path: wanted[path] for path in paths}
        for path in paths:
            if path != arrival and parent(path) not in inside:
                folders = _local_folders(path, wanted).items()
                inside |= {folder: entry for folder, entry in folders if is_within(folder, arrival)}
        entries |= {staged[arrival] + path.removeprefix(arrival): entry for path, entry in inside.items()}
    return {_in_archive(path): entries[path] for path in sorted(entries, key=_folder_by_folder)}


def _folder_by_folder(path: str) -> str:
    """Sorts what is in a folder straight after that folder."""
    return path.replace("/", "\0")


def _in_archive(path: str) -> str:
    return "./" + path[1:].lstrip("/")


@dataclass
class Sync:
    link: Link
    places: Mapping[str, str] = field(default_factory=dict)
    """Folders, each with the container, volume or bucket that holds it. Where that changes, no file is ours."""
    shared: SharedArchives = field(default_factory=SharedArchives)
    lasting: Sequence[str] = ()
    """The folders that outlive the node."""
    show: Callable[[str], object] = lambda _: None
    sent: int = 0
    deleted: int = 0
    kept: int = 0
    _swept: set[str] = field(default_factory=set)

    def run(self, entries: Mapping[str, Entry], digest: str | None, *, likely_first: bool = False) -> None:
        """A first sync need not ask for the journal."""
        self._swept.clear()
        for attempt in range(_RETRIES):
            with suppress(_LookAgainError):
                self._attempt(entries, digest, first=likely_first and attempt == 0)
                return
            # Another node may be half way through the same change on a shared volume.
            self.link.sleep(attempt)
        self._attempt(entries, digest, first=False)

    def kept_path(self, path: str, stamp: str | None = None) -> str:
        """Where a file goes that is in the way. One from a volume stays on it, so that it still outlives the node."""
        stamp = stamp or _new_stamp()
        if folder := max((folder for folder in self.lasting if is_within(path, folder)), key=len, default=None):
            return f"{folder}/.skyplan-kept/{stamp}{path.removeprefix(folder)}"
        return f"~/.skyplan/kept/{stamp}{path.removeprefix('~')}"

    def _attempt(self, entries: Mapping[str, Entry], digest: str | None, *, first: bool) -> None:
        journal = Journal(places=self.places) if first else self._journal()
        outside, home = Difference(entries, journal, "/"), Difference(entries, journal, "~", self._swept)
        if outside.to_survey:
            self._change_outside_home(outside, first=first)
            first = False
        self._sweep(home)
        survey = self._survey(home.to_survey, first=first)
        self._change(home, survey, decide(home, survey, self.lasting), digest)

    def _ask(self, *args: str) -> Result:
        # Hashing a large file prints nothing for a long time.
        return self.link.ask(node_script("sync.sh"), args, may_be_quiet=True)

    def _journal(self) -> Journal:
        journal = Journal.read(self._ask("journal").check("list the files"))
        journal.move_to(self.places)
        if journal.is_wasteful:
            self._ask("rewrite", journal.in_one_line()).check("record the files")
        return journal

    def _sweep(self, difference: Difference) -> None:
        if groups := batches_to_sweep(difference):
            program = _program(sweep_calls(groups, difference.journal))
            for index in self._ask("sweep", program).check("delete the files").split():
                self._swept.update(groups[int(index)])
                self.deleted += len(groups[int(index)])

    def _change_outside_home(self, difference: Difference, *, first: bool) -> None:
        """It uses sudo only where the account cannot look or write."""
        survey = self._survey(difference.to_survey, first=first)
        changes = decide(difference, survey, self.lasting)
        written = set(map(parent, {*changes.touched, *changes.restore.values()}))
        closed = [path for path, found in survey.found.items() if found.kind == "closed"]
        denied = closed or sorted(folder for folder in written if survey.found[folder].kind != "folder")
        if not denied:
            return self._change(difference, survey, changes, None)
        result = self.link.script("sync.sh", ["survey", "", "sudo", _program(calls(["survey"], difference.to_survey))])
        if result.status != _NO_SUDO:
            survey = self._read(result, difference.to_survey)
            return self._change(difference, survey, decide(difference, survey, self.lasting), None, sudo=True)
        if changes.touched:
            raise SkyplanError(
                f"cannot change files in {shown(denied[0])}: the account may not write there, nor use sudo",
                "Name a path under ~ in `file_mounts`, or give the account sudo without a password.",
            )
        return self._change(difference, survey, changes, None)

    def _survey(self, paths: Sequence[str], *, first: bool) -> Survey:
        """Of many paths the folders go first, because nothing is in one that is absent."""
        if len(paths) < _MANY_PATHS:
            return self._look_at(paths, first=first)
        survey = self._look_at(sorted(folders_above(paths)), first=first)
        absent = {folder for folder, found in survey.found.items() if found.is_absent}
        survey.found |= {path: ABSENT for path in paths if parent(path) in absent}
        if others := [path for path in paths if path not in survey.found]:
            survey.found |= self._look_at(others, first=first).found
        return survey

    def _look_at(self, paths: Sequence[str], *, first: bool) -> Survey:
        return self._read(self._ask("survey", flag(first), "", _program(calls(["survey"], paths))), paths)

    def _read(self, result: Result, paths: Sequence[str]) -> Survey:
        _check(result, "look at the files")
        return Survey.read(result.stdout.decode(errors="surrogateescape"), paths)

    def _staging(self, folder: str, survey: Survey) -> str:
        """Nodes can share an archive only if they use one name, and they cannot use one name in a shared folder."""
        in_own_home = folder.startswith("~") and survey.runtime == f"{survey.home}/.skyplan"
        is_private = in_own_home and not any(is_within(folder, lasting) for lasting in self.lasting)
        return posixpath.join(folder, f".skyplan-{self.shared.token}" + ("" if is_private else f"-{self.link.rank}"))

    def _change(
        self, difference: Difference, survey: Survey, changes: Changes, digest: str | None, *, sudo: bool = False
    ) -> None:
        stamp, arrivals = _new_stamp(), _by_folder(changes.arrivals)
        staging = {folder: self._staging(folder, survey) for folder in arrivals}
        staged = {path: f"{staging[parent(path)]}/{posixpath.basename(path)}" for path in changes.arrivals}
        kept = {path: self.kept_path(path, stamp) for path in changes.keep}
        lines, stdin = self._upload(_members(changes, difference.wanted, staged), [*staging.values()], difference.root)

        relied_on = changes.touched | changes.remove_if_empty
        relied_on |= folders_above(relied_on)
        # What is moved aside may go on changing, since none of it is lost.
        relied_on -= {path for path in changes.keep if not survey.found[path].is_folder}
        lines += survey.expectations(sorted(relied_on))
        lines += calls(["discard"], sorted(set(changes.staging_left) - set(staging.values())))
        lines += calls(["remove"], sorted(changes.remove))
        lines += calls(["remove_empty"], sorted(changes.remove_if_empty, reverse=True))
        for paths in _by_folder(kept).values():
            lines += calls(["keep", for_shell(parent(kept[paths[0]]))], paths)
        for folder, paths in _by_folder(changes.restore).items():
            lines += calls(["place", for_shell(folder)], [changes.restore[path] for path in paths])
        for folder, paths in arrivals.items():
            lines += calls(["place", for_shell(folder)], [staged[path] for path in paths])

        records = changes.records | dict.fromkeys(staging.values(), STAGING)
        line = difference.journal.line(records, {path: kept[path] for path in changes.covers})
        args = ["change", line, digest or "", "sudo" if sudo else "", _program(lines)]
        result = self.link.script("sync.sh", args, stdin)
        self._name_kept(result, kept)
        _check(result, "upload the files")
        self._report(changes, difference.wanted)

    def _upload(
        self, members: Mapping[str, Entry], staging: Sequence[str], root: str
    ) -> tuple[list[str], Iterable[bytes]]:
        """The calls that unpack the files into their staging folders, and the input for them."""
        if not members:
            return [], ()
        witness = f"{staging[0]}/{posixpath.basename(staging[0])}"
        build = partial(archive, members, _in_archive(witness))
        name = digest_of({name: entry.digest for name, entry in members.items()})
        placed = self.shared.place(self.link, name, build)
        lines = [
            "tidy() {",
            *calls(["discard"], staging),
            "}",
            "trap tidy EXIT",
            *calls(["stage"], staging),
            shlex.join(["unpack", for_shell(root), for_shell(witness), placed or ""]),
            *calls(["hand_over"], staging),
        ]
        if placed:
            return lines, ()
        # The node would sit idle while an archive of many files was built for the others to share.
        return lines, self.shared.stream(name, build) if len(members) < _MANY_PATHS else build()

    def _name_kept(self, result: Result, kept: Mapping[str, str]) -> None:
        """Also after a change that failed half way."""
        printed = set(result.stdout.decode(errors="surrogateescape").split("\0"))
        self.name_kept({path: kept[path] for path in sorted(kept) if for_shell(path) in printed})

    def name_kept(self, kept: Mapping[str, str]) -> None:
        self.kept += len(kept)
        for path, new_path in list(kept.items())[:_MOST_NAMED]:
            self.show(f"{shown(path)} was made or changed on the node, and was moved aside to {shown(new_path)}")
        if len(kept) > _MOST_NAMED:
            self.show(f"{len(kept) - _MOST_NAMED} more were moved aside in the same way")

    def _report(self, changes: Changes, wanted: Mapping[str, Entry]) -> None:
        self.sent += sum(wanted[path].digest != FOLDER for paths in changes.arrivals.values() for path in paths)
        self.deleted += len(changes.remove)
        if changes.left:
            self.show(f"not deleted, because made or changed on the node: {listed(changes.left)}")
        if changes.restore:
            self.show(f"put back as before the mount: {listed(sorted(changes.restore))}")

    def __str__(self) -> str:
        counts = {"deleted": self.deleted, "moved aside": self.kept}
        return ", ".join([f"{self.sent} sent", *(f"{count} {what}" for what, count in counts.items() if count)])
