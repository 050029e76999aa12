"""What a patch was cut against, and bringing it from there to the fork."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from vllm_fork.code.changes import ChangeMap
from vllm_fork.errors import BadInput
from vllm_fork.git.diff import BadPatch, FilePatch
from vllm_fork.git.objects import Tree
from vllm_fork.intake.applier import Ambiguous, Applied, Applier, Fit, Misfit
from vllm_fork.intake.matcher import Text
from vllm_fork.intake.paths import Layout
from vllm_fork.merge.carry import Change, carry
from vllm_fork.progress import count
from vllm_fork.series.neighbours import Neighbour, Neighbours
from vllm_fork.upstream.release import Pin

# Each release that is looked at may have to be downloaded.
RELEASES_EACH_WAY = 5
_RELEASES_TO_CONFIRM = 3
NOTHING_DONE = "Nothing was imported."


@dataclass(frozen=True)
class Ground:
    """What an import stands on."""

    neighbours: Neighbours
    pin: Pin
    release: Neighbour
    package: str
    named: Neighbour | None  # The release that the user says it was all cut against.

    def around(self, reach: Callable[[], int]) -> Iterator[Neighbour]:
        """The pin, and then older and newer releases by turns, as far as `reach` says by then."""
        yield self.release
        sides = [self.neighbours.walk(self.pin, newer) for newer in (False, True)]
        for away in range(1, RELEASES_EACH_WAY + 1):
            for side in sides if away <= reach() else []:
                yield from islice(side, 1)

    def carried(self, label: str, change: Change, base: Neighbour, onto: Tree) -> Tree:
        merge = carry(change, onto, ChangeMap(base.tree, self.release.tree))
        if not merge.conflicts:
            return merge.tree
        conflict, pin = merge.conflicts[0], self.pin.tag
        place = f"{conflict.symbol} in {conflict.source.path}".removeprefix(f"{conflict.source.path} in ")
        if base.tag == pin:
            hint = (
                "Make that change by hand in engine/, or import it before the topic that changes those lines."
            )
            raise BadInput(f"{label} conflicts with the fork's topics at {place}.", f"{NOTHING_DONE} {hint}")
        raise BadInput(
            f"{label} was cut against {base.tag}, and conflicts with {pin} at {place}: "
            f"upstream {conflict.reason}.",
            f"{NOTHING_DONE} Run `port.py {base.tag}` and import it there. "
            f"`port.py {pin}` then stops at the conflict, for you to resolve.",
        )


class Placer:
    """Takes the patches of one import in order, since each may build on those before it."""

    def __init__(self, ground: Ground) -> None:
        self.ground = ground
        self._earlier: list[list[FilePatch]] = []
        self._stacks: dict[str, tuple[int, Tree]] = {}

    def place(self, label: str, files: list[FilePatch], onto: Tree) -> tuple[Tree, str]:
        """The fork with the patch, and a word on how it got there."""
        base, applied = self._best(label, files, onto)
        self._earlier.append(files)
        offsets = f"{count(applied.offsets, 'hunk')} at an offset" * bool(applied.offsets)
        if base is None:
            return applied.after, offsets
        tree = self.ground.carried(label, Change(applied.before, applied.after), base, onto)
        return tree, ", ".join(filter(None, [f"cut against {base.tag}", offsets]))

    def _apply(self, files: list[FilePatch], tree: Tree) -> Applied:
        return Applier(tree, self.ground.package, trusted=bool(self.ground.named)).run(files)

    def _stack(self, release: Neighbour) -> Tree:
        """The release with the earlier patches of this import that fit it."""
        done, tree = self._stacks.get(release.tag, (0, release.tree))
        for files in self._earlier[done:]:
            with suppress(BadPatch):
                tree = self._apply(files, tree).after
        self._stacks[release.tag] = len(self._earlier), tree
        return tree

    def _candidates(self, onto: Tree, reach: Callable[[], int]) -> Iterator[tuple[Neighbour | None, Tree]]:
        named, seen = self.ground.named, set[str]()
        if not named:
            seen.add(onto.oid)
            yield None, onto
        for release in [named] if named else self.ground.around(reach):
            for tree in (self._stack(release), release.tree):
                if tree.oid not in seen:
                    seen.add(tree.oid)
                    yield release, tree

    def _best(self, label: str, files: list[FilePatch], onto: Tree) -> tuple[Neighbour | None, Applied]:
        fits: list[tuple[Neighbour | None, Applied]] = []
        misfits: list[Misfit] = []

        def reach() -> int:
            plausible = any(each.fit > Fit.DOUBTFUL for _, each in fits)
            return _RELEASES_TO_CONFIRM if plausible else RELEASES_EACH_WAY

        for base, tree in self._candidates(onto, reach):
            try:
                fits.append((base, applied := self._apply(files, tree)))
            except Misfit as misfit:
                misfits.append(misfit)
                if base is None and self._is_there(files, onto, by_name=True):
                    return None, Applied(onto, onto)
                continue
            if applied.fit == Fit.EXACT:
                return base, applied
            # On another release, go on while the very blob that the patch names may yet turn up.
            if applied.fit == Fit.SURE and not (base and any(file.old_blob for file in files)):
                break
        if fits:
            return self._uncontested(label, fits, any(isinstance(each, Ambiguous) for each in misfits))
        if self._is_there(files, onto, by_name=False):
            return None, Applied(onto, onto)
        raise self._refusal(label, str(misfits[0]))

    def _uncontested(
        self, label: str, fits: list[tuple[Neighbour | None, Applied]], has_twins: bool
    ) -> tuple[Neighbour | None, Applied]:
        """The best fit, unless one that is as credible puts a hunk in another function."""
        base, best = max(fits, key=lambda each: each[1].fit)
        credible = Fit.AT_ITS_LINE if best.fit >= Fit.AT_ITS_LINE else Fit.DOUBTFUL
        rivals = [each for _, each in fits if each.fit >= credible and each.symbols != best.symbols]
        if rivals or best.fit == Fit.DOUBTFUL or (best.fit == Fit.OFFSET and has_twins):
            doubts = (each.doubt for each in (best, *rivals))
            raise self._refusal(label, next(filter(None, doubts), "fits different functions in two releases"))
        return base, best

    def _is_there(self, files: list[FilePatch], tree: Tree, by_name: bool) -> bool:
        """Whether the fork has the patch: the blobs that it names, or else its lines, in one place."""
        layout = Layout(tree, self.ground.package)
        for file in files:
            paths = layout.existing(file.name)
            entry = tree.get(paths[0]) if paths else None
            if entry is None or file.new_name is None:
                is_there = entry is None and file.new_name is None and len(files) > 1
            elif file.new_blob and entry.oid.startswith(file.new_blob):
                is_there = True
            else:
                text = Text(paths[0], tree.store.read(entry.oid))
                places = [(hunk, text.find(hunk.new)) for hunk in file.hunks]
                is_there = (not by_name and not file.may_be_new and bool(places)) and all(
                    len(found) == 1 and not text.matches(hunk) and not text.has_look_alike(hunk, found[0])
                    for hunk, found in places
                )
            if not is_there:
                return False
        return True

    def _refusal(self, label: str, why: str) -> BadInput:
        ground = self.ground
        if ground.named:
            return BadInput(
                f"On {ground.named.tag}, {label} {why}.", f"{NOTHING_DONE} Check the release named."
            )
        failure = ground.neighbours.failure
        searched = (
            f"Not every release nearby was tried. {failure.message}"
            if failure
            else "No release nearby settles it."
        )
        hint = (
            "Name the release that it was cut against with --base TAG, or make the change by hand in engine/."
        )
        return BadInput(f"{label} {why}. {searched}", f"{NOTHING_DONE} {hint}")
