"""Shares a large scan with forked processes. Who does what is fixed, and never depends on timing."""

from vllm_fork.drift import processes
from vllm_fork.drift.index.declarations import ChangedNames
from vllm_fork.drift.judge import FileResult, Judge
from vllm_fork.drift.move import Unit

_MIN_CHARACTERS = 1 << 20
_SHARE = 4  # The copy judges the code of every fourth file.
Results = dict[str, FileResult]


def is_worthwhile(modules: list[Unit]) -> bool:
    size = sum(len(module.new.module.source.text) for module in modules)
    return size >= _MIN_CHARACTERS and processes.is_available()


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


def _judge_in_two(judge: Judge, modules: list[Unit]) -> None:
    """The two passes read different parts of upstream, so little is parsed twice.

    The pass over replacements is the shorter, so the copy takes some of the other too.
    """
    move = judge.move
    theirs = set(modules[::_SHARE])

    def do_their_share() -> None:
        for module in modules:
            judge.replacements_in(module)
            if module in theirs:
                judge.code_in(module)
            module.forget()

    def in_the_copy() -> tuple[Results, Results, set[str]]:
        move.reopen()
        do_their_share()
        return judge.replacement_results, judge.code_results, move.searched

    with processes.meanwhile(in_the_copy) as wait_for_results:
        for module in modules:
            if module not in theirs:
                judge.code_in(module)
        results = wait_for_results()
    if results is None:
        do_their_share()
        return
    replacement_results, code_results, searched = results
    judge.replacement_results.update(replacement_results)
    judge.code_results.update(code_results)
    move.searched |= searched
