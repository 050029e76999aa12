"""What a patch was cut against, and bringing it from there to the fork."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from vllm_fork.code.changes import ChangeMap
from vllm_fork.errors import BadInput
from vllm_fork.git.diff import BadPatch, FilePatch
from vllm_fork.git.objects import Tree
from vllm_fork.intake.applier import Ambiguous, Applied, Applier, DoesNotApply, MatchQuality
from vllm_fork.intake.matcher import SearchableFile
from vllm_fork.intake.paths import PathResolver
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.merge.result import Merge
from vllm_fork.progress import count
from vllm_fork.series.neighbours import Neighbour, Neighbours
from vllm_fork.upstream.release import Pin

# Each release that is looked at may have to be downloaded.
RELEASES_EACH_WAY = 5
_RELEASES_TO_CONFIRM = 3
NOTHING_DONE = "Nothing was imported."
_STOP_OR_SKIP = "Pass --stop to finish it by hand in engine/, or --skip-bad to import the rest."


class NoBaseFound(BadInput):
    """A sound patch that fits neither the fork nor a release."""


class ImportConflict(BadInput):
    """A change that fits its release, and conflicts with the fork. `merge` has the markers."""

    def __init__(self, message: str, hint: str, merge: Merge) -> None:
        super().__init__(message, hint)
        self.merge = merge
        self.has_no_other_way = False  # No pin would take it without a conflict.


@dataclass(frozen=True)
class ImportContext:
    """The releases and the package that an import is matched against."""

    neighbours: Neighbours
    pin: Pin
    release: Neighbour
    package: str
    named: Neighbour | None  # The release that the user says it was cut against.

    def around(self, reach: Callable[[], int]) -> Iterator[Neighbour]:
        """The pin, and then older and newer releases by turns, as far as `reach` says by then."""
        yield self.release
        sides = [self.neighbours.walk(self.pin, newer) for newer in (False, True)]
        for away in range(1, RELEASES_EACH_WAY + 1):
            if away > reach():
                return
            for side in sides:
                yield from islice(side, 1)

    def beyond(self, release: Neighbour, newer: bool) -> Iterator[Neighbour]:
        """The releases on one side of the pin or of a neighbour, nearest first."""
        return self.neighbours.walk(replace(self.pin, tag=release.tag), newer)

    def with_base(self, tag: str | None) -> "ImportContext":
        if tag is None:
            return replace(self, named=None)
        if tag == self.release.tag:
            return replace(self, named=self.release)
        return replace(self, named=self.neighbours.named(tag))

    def carried(self, label: str, change: Change, base: Neighbour, onto: Tree) -> Tree:
        merge = carry(change, onto, ChangeMap(base.tree, self.release.tree))
        if not merge.conflicts:
            return merge.tree
        conflict = merge.conflicts[0]
        place = conflict.source.path
        if conflict.symbol != place:
            place = f"{conflict.symbol} in {place}"
        if base.tag == self.pin.tag:
            message = f"{label} conflicts with the fork's topics at {place}."
        else:
            message = (
                f"{label} was cut against {base.tag}, and conflicts with {self.pin.tag} at {place}: "
                f"upstream {conflict.reason}."
            )
        raise ImportConflict(message, f"{NOTHING_DONE} {_STOP_OR_SKIP}", merge)


@dataclass(frozen=True)
class _Candidate:
    base: Neighbour | None  # None for the fork itself.
    applied: Applied


class Placer:
    """Takes the patches of one import in order, since each may build on those before it."""

    def __init__(self, ground: ImportContext, ignore_whitespace: bool = False) -> None:
        self.ground = ground
        self.ignore_whitespace = ignore_whitespace
        self._earlier: list[tuple[list[FilePatch], str | None]] = []
        self._stacks: dict[str, tuple[int, Tree]] = {}

    def place(self, label: str, files: list[FilePatch], onto: Tree) -> tuple[Tree, str]:
        """The fork with the patch, and a word on how it got there."""
        placed = self.try_on(self.ground, label, files, onto)
        self.remember(self.ground, files)
        return placed

    def remember(self, ground: ImportContext, files: list[FilePatch]) -> None:
        """Later patches may have been cut on top of this one."""
        self._earlier.append((files, ground.named.tag if ground.named else None))

    def try_on(
        self, ground: ImportContext, label: str, files: list[FilePatch], onto: Tree
    ) -> tuple[Tree, str]:
        """As `place`, but later patches will not know of this one."""
        remarks = []
        try:
            fitting = _BaseSearch(ground, self._stack, label, files, onto).best()
        except NoBaseFound as strictly:
            try:
                fitting = _BaseSearch(ground, self._stack, label, files, onto, ignore_whitespace=True).best()
            except NoBaseFound as loosely:
                raise (loosely if self.ignore_whitespace else strictly) from None
            if not self.ignore_whitespace:
                hint = "It differs only in white space: pass --ignore-whitespace to take it."
                raise NoBaseFound(strictly.message, f"{NOTHING_DONE} {hint} {_STOP_OR_SKIP}") from None
            remarks.append("white space ignored")
        applied = fitting.applied
        tree = applied.after
        if applied.offsets:
            remarks.append(f"{count(applied.offsets, 'hunk')} at an offset")
        if fitting.base:
            remarks.insert(0, f"cut against {fitting.base.tag}")
            tree = ground.carried(label, Change(applied.before, applied.after), fitting.base, onto)
        return tree, ", ".join(remarks)

    def _stack(self, release: Neighbour) -> Tree:
        """The release with the earlier patches of this import that fit it."""
        done, tree = self._stacks.get(release.tag, (0, release.tree))
        for files, named_tag in self._earlier[done:]:
            applier = Applier(tree, self.ground.package, named_tag == release.tag, self.ignore_whitespace)
            with suppress(BadPatch):
                tree = applier.run(files).after
        self._stacks[release.tag] = len(self._earlier), tree
        return tree


class _BaseSearch:
    """For the tree that one patch was cut against."""

    def __init__(
        self,
        ground: ImportContext,
        stack_on: Callable[[Neighbour], Tree],
        label: str,
        files: list[FilePatch],
        onto: Tree,
        ignore_whitespace: bool = False,
    ) -> None:
        self.ground = ground
        self.stack_on = stack_on
        self.label = label
        self.files = files
        self.onto = onto
        self.ignore_whitespace = ignore_whitespace
        self.fittings: list[_Candidate] = []
        self.misfits: list[DoesNotApply] = []

    def _reach(self) -> int:
        is_plausible = any(each.applied.fit > MatchQuality.DOUBTFUL for each in self.fittings)
        return _RELEASES_TO_CONFIRM if is_plausible else RELEASES_EACH_WAY

    def _on_releases(self, releases: Iterable[Neighbour]) -> Iterator[tuple[Neighbour | None, Tree]]:
        for release in releases:
            yield release, self.stack_on(release)
            yield release, release.tree

    def _candidates(self) -> Iterator[tuple[Neighbour | None, Tree]]:
        if not self.ground.named:
            yield None, self.onto
            yield from self._on_releases(self.ground.around(self._reach))
            return
        yield from self._on_releases([self.ground.named])
        # The patch may have been cut on top of others, which are topics by now.
        if all(each.applied.fit < MatchQuality.SURE for each in self.fittings):
            yield None, self.onto

    def best(self) -> _Candidate:
        already_there = _Candidate(None, Applied(self.onto, self.onto))
        names_blobs = any(file.old_blob for file in self.files)
        seen = set()
        for base, tree in self._candidates():
            if tree.oid in seen:
                continue
            seen.add(tree.oid)
            # Topics shift lines, so line numbers are trusted only on the release that was named.
            trusted = bool(base and self.ground.named)
            try:
                applied = Applier(tree, self.ground.package, trusted, self.ignore_whitespace).run(self.files)
            except DoesNotApply as misfit:
                self.misfits.append(misfit)
                if base is None and self._is_there(by_name=True):
                    return already_there
                continue
            self.fittings.append(_Candidate(base, applied))
            if applied.fit == MatchQuality.EXACT:
                return self.fittings[-1]
            # On another release, go on while the very blob that the patch names may yet turn up.
            if applied.fit == MatchQuality.SURE and not (base and names_blobs):
                break
        if self.fittings:
            return self._uncontested()
        if self._is_there(by_name=False):
            return already_there
        raise self._refusal(str(self.misfits[0]))

    def _uncontested(self) -> _Candidate:
        """The best fit, unless one that is as credible puts a hunk in another function."""
        fitting = max(self.fittings, key=lambda each: each.applied.fit)
        best = fitting.applied
        credible = MatchQuality.AT_ITS_LINE if best.fit >= MatchQuality.AT_ITS_LINE else MatchQuality.DOUBTFUL
        others = [each.applied for each in self.fittings]
        rivals = [each for each in others if each.fit >= credible and each.symbols != best.symbols]
        has_twins = any(isinstance(each, Ambiguous) for each in self.misfits)
        if rivals or best.fit == MatchQuality.DOUBTFUL or (best.fit == MatchQuality.OFFSET and has_twins):
            doubts = [each.doubt for each in (best, *rivals) if each.doubt]
            raise self._refusal(doubts[0] if doubts else "fits different functions in two releases")
        return fitting

    def _is_there(self, by_name: bool) -> bool:
        """Whether the fork has the patch: the blobs that it names, or else its lines, in one place."""
        layout = PathResolver(self.onto, self.ground.package)
        return all(self._has_file(file, layout.existing(file.name), by_name) for file in self.files)

    def _has_file(self, file: FilePatch, paths: list[str], by_name: bool) -> bool:
        entry = self.onto.get(paths[0]) if paths else None
        if file.new_name is None:
            # A missing file alone proves nothing: its name may be wrong.
            return entry is None and len(self.files) > 1
        if entry is None:
            return False
        if file.new_blob and entry.oid.startswith(file.new_blob):
            return True
        if by_name or file.may_be_new or not file.hunks:
            return False
        # Never without regard to white space: a change of indentation would then count as made.
        text = SearchableFile(paths[0], self.onto.store.read(entry.oid))
        for hunk in file.hunks:
            places = text.find(hunk.new)
            if len(places) != 1 or text.matches(hunk) or text.has_look_alike(hunk, places[0]):
                return False
        return True

    def _refusal(self, why: str) -> NoBaseFound:
        if named := self.ground.named:
            hint = f"{NOTHING_DONE} Check the release named. {_STOP_OR_SKIP}"
            return NoBaseFound(f"On {named.tag}, {self.label} {why}.", hint)
        searched = "It fits no nearby release for certain."
        if failure := self.ground.neighbours.failure:
            searched = f"Not every release nearby was tried. {failure.message}"
        hint = f"{NOTHING_DONE} Name the release that it was cut against with --base TAG. {_STOP_OR_SKIP}"
        return NoBaseFound(f"{self.label} {why}. {searched}", hint)
