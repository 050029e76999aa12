"""The two scans: a fork's own lines, and folders of downstream code."""

from collections.abc import Sequence

from vllm_fork.drift import two_cores
from vllm_fork.drift.delta import Delta
from vllm_fork.drift.folders import File
from vllm_fork.drift.judge import Judge, ScanResult, without_collection
from vllm_fork.drift.model.world import World
from vllm_fork.drift.move import Move, Unit
from vllm_fork.drift.own_lines import History, added_lines, changed_files
from vllm_fork.drift.syntax.source import Source
from vllm_fork.drift.texts import Text, is_launch_file
from vllm_fork.git.objects import Tree
from vllm_fork.system.files import decode_text

__all__ = ["ScanResult", "scan_files", "scan_fork"]


def scan_fork(
    old: Tree, new: Tree, old_fork: Tree | None, new_fork: Tree, *, old_tag: str, new_tag: str
) -> ScanResult:
    """What the move from `old` to `new` breaks in the lines that `new_fork` adds to `new`.

    `old_fork` is the fork before the move. Without one, every line is judged as if written for `old`.
    """
    if old.oid == new.oid:
        return ScanResult()
    sources: dict[str, Source] = {}
    worlds = World(old_tag, old_fork or old, sources, old), World(new_tag, new_fork, sources, new)
    move = Move(*worlds, Delta(old, new))
    judge, history, modules = Judge(move), History(move, as_written=old_fork is None), []
    with without_collection():
        for path in changed_files(new, new_fork):
            if path.endswith(".py"):
                own = added_lines(new, new_fork, path)
                if own and (module := move.new.module_at(path)):
                    modules.append(history.unit(module, own))
            elif is_launch_file(path, data := new_fork.read(path) or b""):
                judge.text(Text(move, path, decode_text(data)), added_lines(new, new_fork, path))
        judge.modules(modules)
    return judge.result()


def scan_files(old: Tree, new: Tree, files: Sequence[File], *, old_tag: str, new_tag: str) -> ScanResult:
    """What the move from `old` to `new` breaks in code that was written for `old`."""
    if old.oid == new.oid:
        return ScanResult()
    sources: dict[str, Source] = {}
    move = Move(World(old_tag, old, sources), World(new_tag, new, sources), Delta(old, new))
    judge, modules = Judge(move), []
    with without_collection():
        for file in files:
            if file.problem:
                judge.unparsable(file.path, 1, file.problem)
            elif file.module_names:
                source = Source(file.text)
                before, after = (
                    w.add_downstream(file.path, file.module_names, source) for w in (move.old, move.new)
                )
                modules.append(Unit(move, before, after))
            else:
                judge.text(Text(move, file.path, file.text))
        if two_cores.is_worthwhile(modules):
            two_cores.judge_modules(judge, modules)
        else:
            judge.modules(modules)
    return judge.result()
