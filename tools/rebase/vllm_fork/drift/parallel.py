"""Shares a large scan with forked processes. Who does what is fixed, and never depends on timing."""

from vllm_fork.drift import processes
from vllm_fork.drift.index.declarations import ChangedNames
from vllm_fork.drift.judge import FileResult, Judge
from vllm_fork.drift.move import Unit

_MIN_CHARACTERS = 1 << 18
_REPLACEMENTS_PASS = 0.55  # About this share of the time of the pass over code, on large plugins.
Results = dict[str, FileResult]


def _size(module: Unit) -> int:
    return len(module.new.module.source.text)


def is_worthwhile(modules: list[Unit]) -> bool:
    return sum(map(_size, modules)) >= _MIN_CHARACTERS and processes.is_available()


def judge_modules(judge: Judge, modules: list[Unit]) -> None:
    for world in (judge.move.old, judge.move.new):
        world.tree.store.flush()
    with processes.meanwhile(lambda: _index(judge)) as wait_for_names:
        judge.survey(modules)
        names = wait_for_names()
    if judge.focus and names:
        judge.focus.names = names
    judge.move.read_from_index()
    _judge_in_two(judge, modules)


def _index(judge: Judge) -> ChangedNames | None:
    """In a process of its own, which gives back all the memory that this takes."""
    move = judge.move
    move.reopen()

    def index_changed_text() -> None:
        move.reopen()
        move.delta.index_changed_text()

    if not move.delta.is_indexed:
        _ = move.delta.corpora
        with processes.meanwhile(index_changed_text) as wait:
            _ = move.delta.names
            wait()
    return judge.focus.names if judge.focus else None


def _share_of_the_copy(modules: list[Unit]) -> set[Unit]:
    """The files whose code it judges, beside every file's replacements, so that both end together.

    They are neighbours, which use the same parts of upstream.
    """
    room = (1 - _REPLACEMENTS_PASS) / 2 * sum(map(_size, modules))
    share = set()
    for module in modules:
        if _size(module) <= room:
            room -= _size(module)
            share.add(module)
    return share


def _judge_in_two(judge: Judge, modules: list[Unit]) -> None:
    """The two passes read different parts of upstream, so little is parsed twice."""
    move = judge.move
    theirs = _share_of_the_copy(modules)

    def do_their_share() -> None:
        for module in modules:
            judge.replacements_in(module)
            if module in theirs:
                judge.code_in(module)
            module.forget()

    def in_the_copy() -> tuple[Results, Results]:
        move.reopen()
        do_their_share()
        return judge.replacement_results, judge.code_results

    with processes.meanwhile(in_the_copy) as wait_for_results:
        for module in modules:
            if module not in theirs:
                judge.code_in(module)
        results = wait_for_results()
    if results is None:
        do_their_share()
        return
    replacement_results, code_results = results
    judge.replacement_results.update(replacement_results)
    judge.code_results.update(code_results)
