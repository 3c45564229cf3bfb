"""Decides what a sync does. It owns only what it sent, only while that is unchanged, and never passes a link."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from skyplan_schemas.errors import SkyplanError

from .node_paths import folders_above, holds_reserved, is_reserved, is_within, parent, parents, reserved_under, shown
from .sync_journal import FOUND, STAGING, Journal
from .sync_survey import Survey
from .tree import FOLDER, Entry


@dataclass
class Difference:
    """Between what is wanted and what the journal says was sent."""

    wanted: Mapping[str, Entry]
    journal: Journal
    root: str
    """`~` or `/`. Only the paths that start with it count."""
    swept: set[str] = field(default_factory=set)
    """Files that this sync has deleted already."""

    @cached_property
    def changed(self) -> list[str]:
        root, is_settled = self.root, self.journal.is_settled
        return [path for path, entry in self.wanted.items() if path[0] == root and not is_settled(path, entry.digest)]

    @cached_property
    def gone(self) -> list[str]:
        return [path for path in self.journal.digests if path[0] == self.root and path not in self.wanted]

    @cached_property
    def to_survey(self) -> list[str]:
        paths = {*self.changed, *self.gone}
        paths |= {kept for path, kept in self.journal.covered.items() if path in paths}
        return sorted((paths - self.swept) | folders_above((paths | self.swept) - {"~"}))


@dataclass
class Changes:
    """What to do on the node, in this order."""

    staging_left: list[str] = field(default_factory=list)
    remove: set[str] = field(default_factory=set)
    remove_if_empty: set[str] = field(default_factory=set)
    keep: set[str] = field(default_factory=set)
    """The node's own things that are in the way, to be moved aside."""
    restore: dict[str, str] = field(default_factory=dict)
    """For a path, where its earlier file was kept."""
    arrivals: dict[str, list[str]] = field(default_factory=dict)
    """Each file or new folder that is put in place, with the wanted paths that it is or holds."""

    covers: set[str] = field(default_factory=set)
    """Those of `keep` that return when their mount goes."""
    left: list[str] = field(default_factory=list)
    """No longer wanted, but the node's own."""
    records: dict[str, str | None] = field(default_factory=dict)
    """For the journal."""

    @property
    def touched(self) -> set[str]:
        return {*self.staging_left, *self.remove, *self.keep, *self.restore, *self.arrivals}


class _Decider:
    def __init__(self, difference: Difference, survey: Survey, mount_points: Sequence[str]) -> None:
        self.difference, self.survey, self.mount_points = difference, survey, mount_points
        self.wanted, self.journal, self.found = difference.wanted, difference.journal, survey.found
        self.reserved = [*reserved_under(survey.home), *reserved_under(survey.real_home), survey.runtime]
        self.changes = Changes()

    @cached_property
    def _sent_folders(self) -> set[str]:
        """Those that hold something that the journal lists."""
        return folders_above(self.journal.digests)

    def _is_ours(self, path: str) -> bool:
        return any(map(self.found[path].has_content, self.journal.digests.get(path, ())))

    def _is_wanted_folder(self, path: str) -> bool:
        return path in self.wanted and self.wanted[path].digest == FOLDER

    def _in_mounted_folder(self, path: str) -> bool:
        return any(map(self._is_wanted_folder, parents(path)))

    def decide(self) -> Changes:
        changes = self.changes
        gone = [path for path in self.difference.gone if path not in self.difference.swept]
        self._note_swept()
        for path in gone:
            self._let_go(path)
        # Where names ignore case, a file that was renamed from A to a is found under both names.
        leaving = {path.casefold() for path in changes.remove}
        for path in self.difference.changed:
            self._bring(path, may_be_leaving=path.casefold() in leaving)
        for path in list(changes.arrivals):
            self._make_room(path)
        if changes.keep:
            self._refill(changes.keep)
        for path in gone:
            self._uncover(path)
        changes.left = [path for path in changes.left if path not in changes.keep]
        changes.remove_if_empty -= {*self.mount_points, *filter(self._is_wanted_folder, changes.remove_if_empty)}
        return changes

    def _note_swept(self) -> None:
        swept = self.difference.swept
        self.changes.records |= dict.fromkeys(swept)
        for path in {parent(path): path for path in swept}.values():
            if not self.survey.blocker(path):
                self.changes.remove_if_empty.update(self._emptied_by(path))

    def _let_go(self, path: str) -> None:
        known, found = self.journal.digests[path], self.found[path]
        self.changes.records[path] = None
        if self.survey.blocker(path) or found.is_absent or is_reserved(path, self.reserved):
            return
        if STAGING in known:
            self.changes.staging_left.append(path)
        elif self._is_ours(path):
            self.changes.remove.add(path)
            self.changes.remove_if_empty.update(self._emptied_by(path))
        elif not found.is_folder:
            self.changes.left.append(path)
        elif FOLDER in known and "/" in path[1:]:
            self.changes.remove_if_empty.add(path)

    def _emptied_by(self, path: str) -> Iterable[str]:
        """The folders between a file and the root of the mount that it came with."""
        above = parents(path)
        for index, folder in enumerate(above):
            if {FOLDER, FOUND + FOLDER}.intersection(self.journal.digests.get(folder, ())):
                return above[:index]
        return ()

    def _bring(self, path: str, *, may_be_leaving: bool) -> None:
        digest, found, blocker = self.wanted[path].digest, self.found[path], self.survey.blocker(path)
        if is_reserved(path, self.reserved):
            raise SkyplanError(
                f"cannot upload to {shown(path)}, which skyplan needs to manage the node", "Name another path."
            )
        if not blocker and (found.is_folder if digest == FOLDER else found.equals(digest) and not may_be_leaving):
            is_ours = FOLDER in self.journal.digests.get(path, ()) if digest == FOLDER else self._is_ours(path)
            self.changes.records[path] = digest if is_ours else FOUND + digest
            return
        self.changes.records[path] = digest
        self.changes.arrivals.setdefault(blocker or path, []).append(path)

    def _make_room(self, path: str) -> None:
        found = self.found[path]
        needs_folder = path not in self.wanted or self._is_wanted_folder(path)
        if found.is_absent:
            return
        if self._is_ours(path):
            # A rename replaces one file with another in a single step, but not with a folder.
            if needs_folder:
                self.changes.remove.add(path)
            return
        if not self._may_move(path, needs_folder=needs_folder):
            self._refuse(path)
        if found.is_folder and path in self._sent_folders:
            self.changes.remove_if_empty.add(path)
        if found.is_folder and path.startswith("/"):
            return
        self.changes.keep.add(path)
        is_file_mount = not self._in_mounted_folder(path)
        returns = not needs_folder and not found.is_folder and (path.startswith("/") or is_file_mount)
        earlier = self.journal.covered.get(path)
        if returns and not self.journal.has_sent(path) and (not earlier or self.found[earlier].is_absent):
            self.changes.covers.add(path)

    def _may_move(self, path: str, *, needs_folder: bool) -> bool:
        if holds_reserved(path, self.reserved) or any(is_within(point, path) for point in self.mount_points):
            return False
        if path.startswith("~"):
            # What is above a mount is none of its business.
            return path in self.wanted or self._in_mounted_folder(path)
        # Outside the home, a folder or a link to one may be part of the system, as /etc and /lib are.
        if needs_folder:
            return self._in_mounted_folder(path) and path in self._sent_folders
        return not self.found[path].is_folder or path in self._sent_folders

    def _refuse(self, path: str) -> None:
        found, wanted = self.found[path], shown(self.changes.arrivals[path][0])
        if found.kind == "link":
            raise SkyplanError(
                f"cannot upload {wanted}: {shown(path)} is a link on the node, and skyplan never writes through one",
                "In `file_mounts`, name the path that the link leads to. Or remove the link.",
            )
        raise SkyplanError(
            f"cannot upload {wanted}: {shown(path)} is a {'folder' if found.is_folder else 'file'} on the node",
            "Name another path in `file_mounts`. A path that ends in / puts a file into that folder.",
        )

    def _refill(self, displaced: set[str]) -> None:
        """A folder that takes the place of a link arrives whole, and not with the changed files alone."""
        for path, entry in self.wanted.items():
            if path not in self.changes.records:
                for folder in displaced.intersection([path, *parents(path)]):
                    self.changes.records[path] = entry.digest
                    self.changes.arrivals[folder].append(path)

    def _uncover(self, path: str) -> None:
        changes, kept = self.changes, self.journal.covered.get(path)
        if not kept or self.found[kept].is_absent or self.survey.blocker(path) or self.found[path].is_folder:
            return
        if changes.arrivals.keys() & {path, *parents(path)}:
            return
        changes.restore[path] = kept
        changes.remove_if_empty -= set(parents(path))
        if path in changes.left:
            changes.keep.add(path)


def decide(difference: Difference, survey: Survey, mount_points: Sequence[str]) -> Changes:
    return _Decider(difference, survey, mount_points).decide()
