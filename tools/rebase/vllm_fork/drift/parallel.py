"""Shares a large scan with forked processes. Who does what is fixed, and never depends on timing."""

from vllm_fork.drift import processes
from vllm_fork.drift.judge import FileResult, Judge
from vllm_fork.drift.move import Unit

_MIN_CHARACTERS = 1 << 20


def is_worthwhile(modules: list[Unit]) -> bool:
    size = sum(len(module.new.module.source.text) for module in modules)
    return size >= _MIN_CHARACTERS and processes.is_available()


def judge_modules(judge: Judge, modules: list[Unit]) -> None:
    """The two passes read different parts of upstream, so little is parsed twice."""
    move = judge.move
    for world in (move.old, move.new):
        world.tree.store.flush()

    def index_names() -> None:
        move.reopen()
        _ = move.delta.names  # Leaves them in the cache.

    def judge_replacements() -> None:
        for module in modules:
            judge.replacements_in(module)
            module.forget()

    def in_the_copy() -> tuple[dict[str, FileResult], set[str]]:
        move.reopen()
        judge_replacements()
        return judge.replacement_results, move.searched

    with processes.meanwhile(index_names) as wait_for_names:
        judge.survey(modules)
        with processes.meanwhile(in_the_copy) as wait_for_results:
            wait_for_names()
            for module in modules:
                judge.code_in(module)
            results = wait_for_results()
    if results is None:
        judge_replacements()
    else:
        judge.replacement_results.update(results[0])
        move.searched |= results[1]
