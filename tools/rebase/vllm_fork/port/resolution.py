"""What `--continue` asks of the files at a stop, so that a mistake never becomes a topic."""

import json
import re
from collections.abc import Callable

from vllm_fork.code.outline import is_python
from vllm_fork.errors import BadInput, Exit
from vllm_fork.git.objects import Tree, to_text
from vllm_fork.merge.change import Change
from vllm_fork.merge.names import compiles
from vllm_fork.series.engine import Engine
from vllm_fork.series.lint import count_markers
from vllm_fork.system import toml
from vllm_fork.system.files import decode_text

# Any line of a conflict, also with its label deleted or as an editor indented it.
_ANY_MARKER = re.compile(rb"^[ \t]*(?:(?:<{7}|\|{7}|>{7})(?:\s|$)|={7}\s*$)", re.MULTILINE)


class Unresolved(BadInput):
    exit_code = Exit.STOPPED


def _is_built_on(engine: Engine, onto: str, commit: str) -> bool:
    return engine.repo.call("merge-base", "--is-ancestor", onto, commit).returncode == 0


def _last_commit_at_stop(engine: Engine, onto: str) -> str:
    """From HEAD's reflog: where the person last worked on the stop. An amended commit counts."""
    entries = engine.repo.fields("log", "--walk-reflogs", "-z", "--max-count=100", "--format=%H %gs", "HEAD")
    newest_of_run = None
    for entry in entries:
        commit, _, action = entry.partition(" ")
        if _is_built_on(engine, onto, commit):
            return newest_of_run or commit
        if not action.startswith("commit"):
            newest_of_run = None
        elif newest_of_run is None:
            newest_of_run = commit
    return onto


def require_at_stop(engine: Engine, onto: str) -> None:
    if operation := engine.git_operation():
        raise Unresolved(f"A git {operation} is under way in {engine.label}.", "Finish or abort it first.")
    if _is_built_on(engine, onto, "HEAD"):
        return
    last = _last_commit_at_stop(engine, onto)
    if last == engine.head():
        raise Unresolved(
            f"The commit below the stop was amended in {engine.label}.",
            f"Run `git reset --soft {onto[:12]}` there; your files stay. Then run `port.py --continue`.",
        )
    hint = f"Go back with `git checkout {last[:12]}` there, or give up with `port.py --abort`."
    raise Unresolved(f"{engine.label} is no longer at the stop.", hint)


def require_nothing_stashed(engine: Engine, onto: str, changed: list[str]) -> None:
    """A file that is only in a stash made at this stop would silently leave the topic."""
    if not engine.repo.commit_of("refs/stash"):
        return
    store = engine.store
    for entry in engine.repo.fields("log", "--walk-reflogs", "-z", "--format=%H %gd", "refs/stash"):
        commit, name = entry.split()
        if not _is_built_on(engine, onto, commit):
            continue
        stashed = store.tree_of(onto).changed_paths(store.tree_of(commit))
        if missing := [path for path in stashed if path not in changed]:
            raise Unresolved(
                f"The change to {missing[0]} is gone from {engine.label}, and only in a stash.",
                f"Bring it back with `git stash pop {name}` there. If it is not wanted, drop the stash.",
            )


def _count_any_marker(data: bytes | None) -> int:
    return len(_ANY_MARKER.findall(data or b""))


def require_no_markers(resolved: Change, fork_before: Change, conflicts: list[str]) -> None:
    """`fork_before` is the whole fork on the old release: lines that it had there are meant."""
    marked = []
    for path in resolved.before.changed_paths(resolved.after):
        # Only a file that had a conflict gets the strict count: elsewhere ======= may underline a title.
        count: Callable[[bytes | None], int] = _count_any_marker if path in conflicts else count_markers
        meant = max(count(fork_before.after.read(path)) - count(fork_before.before.read(path)), 0)
        if count(resolved.after.read(path)) > count(resolved.before.read(path)) + meant:
            marked.append(path)
    if marked:
        hint = (
            "Resolve them, and delete each <<<<<<<, ======= and >>>>>>> line. Then run `port.py --continue`."
        )
        raise Unresolved(f"There are still conflict markers in {', '.join(marked)}.", hint)


def _broken_language(path: str, tree: Tree) -> str | None:
    """The file's language, if the file is there and is not valid in it."""
    import yaml

    data = tree.read(path)
    if data is None:
        return None
    if is_python(path):
        return None if compiles(to_text(data)) else "Python"
    suffix = path.rpartition(".")[2]
    try:
        if suffix == "json":
            json.loads(decode_text(data))
        elif suffix == "toml":
            toml.loads(decode_text(data))
        elif suffix in ("yaml", "yml"):
            list(yaml.parse(decode_text(data)))
    except (ValueError, RecursionError, yaml.YAMLError):
        return suffix.upper()
    return None


def require_valid_syntax(resolved: Change, fork_before: Change) -> None:
    for path in resolved.before.changed_paths(resolved.after):
        language = _broken_language(path, resolved.after)
        if not language:
            continue
        # A template, a test's bad input or a newer Python's syntax was already invalid before the stop.
        if not _broken_language(path, resolved.before) and not _broken_language(path, fork_before.after):
            raise Unresolved(f"{path} is not valid {language}.", "Correct it, then run `port.py --continue`.")
