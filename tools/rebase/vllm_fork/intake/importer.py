"""Patches and overlays become topics on top of the series: all of them, or none."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.findings import Finding
from vllm_fork.git.alternates import copied
from vllm_fork.git.diff import BadPatch
from vllm_fork.git.objects import PathClash, Tree
from vllm_fork.intake.bases import NOTHING_DONE, Ground, Placer
from vllm_fork.intake.inputs import Overlay, inputs_at
from vllm_fork.intake.mail import Letter, read_letters
from vllm_fork.intake.overlays import Overlaid, take_overlay
from vllm_fork.progress import first_of, note
from vllm_fork.series.commits import restacked
from vllm_fork.series.engine import Engine
from vllm_fork.series.imports import broken_imports
from vllm_fork.series.neighbours import Neighbour, Neighbours
from vllm_fork.series.save import save
from vllm_fork.series.stored import MAX_TOPICS
from vllm_fork.series.topic import Series, Topic, name_from, trailer_values, unique_names, with_trailer
from vllm_fork.system.files import read_bytes


@dataclass
class Arrival:
    """A change on its way to being a topic."""

    origin: str
    author: str
    message: str
    tree: Tree  # The fork with it.
    how: str = ""
    files: list[Overlaid] = field(default_factory=list)
    name: str | None = None  # None if it changes nothing.


def stacked(engine: Engine, series: Series, arrivals: Sequence[Arrival]) -> Series:
    """The series with the arrivals that change something on top, each of which gets its name."""
    trees = [engine.store.tree_of(topic.commit) for topic in series.topics]
    tree, fresh = engine.store.tree_of(series.head), []
    for arrival in arrivals:
        if arrival.tree.oid != tree.oid:
            tree = copied(arrival.tree, tree)
            trees.append(tree)
            fresh.append(arrival)
    if len(trees) > MAX_TOPICS:
        raise BadInput(f"That would make more than {MAX_TOPICS:,} topics.", "Squash some first.")
    held = [with_trailer(topic.message, "Topic", topic.name) for topic in series.topics]
    names = unique_names(held + [arrival.message for arrival in fresh])[len(held) :]
    topics = list(series.topics)
    for arrival, name in zip(fresh, names, strict=True):
        arrival.name = name
        topics.append(Topic(name, arrival.author, arrival.message))
    return restacked(engine.store, series.pin, series.base, zip(topics, trees, strict=True))


def current_user(engine: Engine) -> str:
    done = engine.repo.call("var", "GIT_AUTHOR_IDENT", as_user=True)
    return done.stdout.decode(errors="replace").strip() or f"unknown <> {int(time.time())} +0000"


def _letters(file: Path) -> Iterator[tuple[str, Letter]]:
    try:
        letters = read_letters(read_bytes(file))
    except BadPatch as fault:
        raise BadInput(f"{file} {fault}.", f"{NOTHING_DONE} Put the patch right, or leave it out.") from None
    for number, letter in enumerate(letters, 1):
        label = f"{file} (patch {number})" if letters[1:] else str(file)
        if letter.diff.left_out:
            note(f"{label} mentions {first_of(letter.diff.left_out)} without its text. Use `diff -N`.")
        if letter.diff.files:
            yield label, letter
        elif letter.has_subject and (letters[1:] or "cover-letter" in file.name):
            note(f"{label} has no diff, so it is left out.")
        else:
            hint = "Give a unified diff or a mail. For whole files, use --overlay."
            raise BadInput(f"{label} holds no diff.", f"{NOTHING_DONE} {hint}")


def _message(letter: Letter, file: Path) -> str:
    """A plain diff is known by its file's name, so its topic is too."""
    stem = re.sub(r"^\d+[-_. ]+(?=.)", "", file.stem)
    message = f"{letter.message or re.sub('[-_]+', ' ', stem).capitalize()}\n"
    if letter.has_subject or trailer_values(message, "Topic"):
        return message
    return with_trailer(message, "Topic", name_from(stem))


def _arrivals(ground: Ground, inputs: list[Path | Overlay], tree: Tree, user: str) -> Iterator[Arrival]:
    # Every file is read before any release is fetched.
    letters = {each: list(_letters(each)) for each in inputs if isinstance(each, Path)}
    placer = Placer(ground)
    for each in inputs:
        label = str(each if isinstance(each, Path) else each.path)
        try:
            if isinstance(each, Overlay):
                tree, files = take_overlay(ground, each.files, tree)
                name = each.path.resolve().name
                message = with_trailer(f"Take in the overlay {name}\n", "Topic", name_from(name))
                yield Arrival(label, user, message, tree, files=files)
                continue
            for label, letter in letters[each]:
                tree, how = placer.place(label, letter.diff.files, tree)
                yield Arrival(label, letter.author(user), _message(letter, each), tree, how)
        except BadPatch as fault:
            raise BadInput(f"{label} {fault}.", f"{NOTHING_DONE} Put it right, or leave it out.") from None
        except PathClash as clash:
            message = f"{label} needs {clash} as a file and as a folder."
            raise BadInput(message, f"{NOTHING_DONE} Rename one of them.") from None


def faults_of(arrivals: Sequence[Arrival], before: Tree) -> list[Finding]:
    """The imports that cannot work, now that the arrivals are on top of `before`."""
    return broken_imports(before, copied(arrivals[-1].tree, before)) if arrivals else []


def import_paths(
    engine: Engine, paths: Sequence[Path], base: str | None, as_overlay: bool, dry_run: bool
) -> list[Arrival]:
    if not dry_run:
        engine.require_branch()
        engine.require_committed()
    inputs = [each for path in paths for each in inputs_at(path, as_overlay)]
    series, neighbours = engine.series(), Neighbours(engine)
    release = Neighbour(series.pin.tag, neighbours.store.tree_of(series.base))
    named = None if base is None else release if base == release.tag else neighbours.named(base)
    ground = Ground(neighbours, series.pin, release, engine.fork.config.upstream.package, named)
    arrivals = list(_arrivals(ground, inputs, neighbours.store.tree_of(series.head), current_user(engine)))
    series = stacked(engine, series, arrivals)
    if not dry_run and any(arrival.name for arrival in arrivals):
        save(engine, series, "import")
    return arrivals
