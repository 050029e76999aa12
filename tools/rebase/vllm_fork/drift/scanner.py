"""The two scans: a fork's own lines, and folders of downstream code."""

import re
from collections.abc import Sequence

from vllm_fork.drift import cache, parallel, relocation
from vllm_fork.drift.cache import LastScan, ScannedFile
from vllm_fork.drift.delta import Delta
from vllm_fork.drift.focus import Focus
from vllm_fork.drift.folders import File
from vllm_fork.drift.index import storage
from vllm_fork.drift.judge import Judge, ScanResult, total, without_collection
from vllm_fork.drift.model.world import PACKAGE, World
from vllm_fork.drift.move import Move, Unit
from vllm_fork.drift.survey import Survey
from vllm_fork.drift.syntax.source import SourceFile
from vllm_fork.drift.texts import ScriptText, is_launch_file
from vllm_fork.git.objects import Tree
from vllm_fork.system.files import decode_text

__all__ = ["ScanResult", "scan_files", "scan_fork"]

_IMPORTS_UPSTREAM = re.compile(rf"{PACKAGE}\b(?:(?<=from {PACKAGE})|(?<=import {PACKAGE}))")
_MIN_FOCUSED_CHARACTERS = 1 << 20  # Less code than this is judged whole, which also finds its syntax errors.


def scan_fork(
    old: Tree, new: Tree, old_fork: Tree | None, new_fork: Tree, *, old_tag: str, new_tag: str
) -> ScanResult:
    """What the move from `old` to `new` breaks in the lines that `new_fork` adds to `new`.

    `old_fork` is the fork before the move. Without one, every line is judged as if written for `old`.
    """
    # On use, since it brings in the whole of `series`, which a plugin's scan does without.
    from vllm_fork.drift.own_lines import LineHistory, added_lines, changed_files

    if old.oid == new.oid:
        return ScanResult()
    sources: dict[str, SourceFile] = {}
    old_world = World(old_tag, old_fork or old, sources, old)
    new_world = World(new_tag, new_fork, sources, new)
    move = Move(old_world, new_world, Delta(old, new))
    judge = Judge(move)
    history = LineHistory(move, as_written=old_fork is None)
    modules = []
    with without_collection():
        for path in changed_files(new, new_fork):
            if path.endswith(".py"):
                own = added_lines(new, new_fork, path)
                if own and (module := move.new.module_at(path)):
                    modules.append(history.unit(module, own))
            elif is_launch_file(path, data := new_fork.read(path) or b""):
                judge.text(ScriptText(move, path, decode_text(data)), added_lines(new, new_fork, path))
        judge.modules(modules)
    return judge.result()


def scan_files(
    old: Tree, new: Tree, files: Sequence[File], *, old_tag: str, new_tag: str, incremental: bool = False
) -> ScanResult:
    """What the move from `old` to `new` breaks in code that was written for `old`.

    With `incremental`, files that no edit has reached keep their results from the last such scan.
    """
    if old.oid == new.oid:
        return ScanResult()
    entry = cache.file_for([old_tag, old.oid, new_tag, new.oid], files)
    with without_collection():
        last = storage.load(entry, LastScan) if incremental else None
        scan = last and _FolderScan(old, new, files, old_tag, new_tag).update(last)
        scan = scan or _FolderScan(old, new, files, old_tag, new_tag).run()
        if incremental and scan is not last:
            storage.save(entry, scan)
    return total(file.result for file in scan.files.values())


class _FolderScan:
    def __init__(self, old: Tree, new: Tree, files: Sequence[File], old_tag: str, new_tag: str) -> None:
        sources: dict[str, SourceFile] = {}
        move = Move(World(old_tag, old, sources), World(new_tag, new, sources), Delta(old, new))
        move.read_from_index()
        relocation.follow_moves(move)
        self._files = files
        self._modules: dict[str, Unit] = {}
        for file in files:
            if file.module_names and not file.problem:
                source = SourceFile(file.text)
                before = move.old.add_downstream(file.path, file.module_names, source)
                after = move.new.add_downstream(file.path, file.module_names, source)
                self._modules[file.path] = Unit(move, before, after)
        texts = [file.text for file in files if file.path in self._modules]
        is_large = sum(map(len, texts)) >= _MIN_FOCUSED_CHARACTERS
        self._focus = Focus(move.delta, texts) if is_large else None
        self._judge = Judge(move, self._focus)
        # A trainer or a server of many engines keeps its use of vLLM in a few files, which are judged whole.
        users = [file for file in files if _IMPORTS_UPSTREAM.search(file.text)]
        if sum(len(file.text) for file in users) < _MIN_FOCUSED_CHARACTERS:
            self._judge.judged_whole = {file.path for file in users}

    def run(self) -> LastScan:
        return LastScan(self._scan(self._files))

    def update(self, last: LastScan) -> LastScan | None:
        """None if the edits change what the files mean for each other, so that all must be judged again."""
        stale = last.stale(self._files)
        if not stale:
            return last
        for path, file in last.files.items():
            if path not in stale:
                self._judge.surveyor.reuse(file.survey)
        scanned = self._scan([file for file in self._files if file.path in stale])
        if any(file.survey != last.files[path].survey for path, file in scanned.items()):
            return None
        return LastScan(last.files | scanned)

    def _scan(self, files: Sequence[File]) -> dict[str, ScannedFile]:
        judge = self._judge
        modules = [self._modules[file.path] for file in files if file.path in self._modules]
        if parallel.is_worthwhile(modules):
            parallel.judge_modules(judge, modules)
        else:
            judge.modules(modules)
        scanned = {}
        for file in files:
            if file.problem:
                judge.unparsable(file.path, 1, file.problem)
            elif not file.module_names:
                judge.text(ScriptText(judge.move, file.path, file.text))
            survey = judge.surveyor.surveys.get(file.path, Survey())
            scanned[file.path] = ScannedFile(file.text, judge.result_of(file.path), survey)
        return scanned
