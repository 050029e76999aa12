"""All that `save` does: write topics/, fit a topic to the pin if asked, and update the record."""

from collections.abc import Sequence

from vllm_fork.errors import BadInput
from vllm_fork.port.evidence import failed_after_port, save_record
from vllm_fork.port.fit import save_as_fit
from vllm_fork.progress import first_of, note
from vllm_fork.series.checkout import sync_state
from vllm_fork.series.engine import Engine
from vllm_fork.series.fork import Fork
from vllm_fork.series.save import save
from vllm_fork.series.session import diverged, opened_as_is, require_no_stop
from vllm_fork.series.topic import Series
from vllm_fork.series.topics_folder import TopicsFolder


def _require_nothing_to_lose(engine: Engine) -> None:
    if not TopicsFolder(engine.fork.home).is_there():
        return
    now = sync_state(engine)
    if now.topics_changed and now.new_commits:
        raise diverged()
    if now.topics_changed:
        hint = "Take that change with `port.py checkout`, or write over it with `port.py save --force`."
        raise BadInput("topics/ has changed, and engine/ has not.", hint)


def save_fork(fork: Fork, this_release: Sequence[str], force: bool) -> tuple[Series, list[str]]:
    """Also returns the files that changed. `this_release` names the topics whose edits are fits."""
    with opened_as_is(fork) as engine:
        require_no_stop(engine)
        if not force:
            _require_nothing_to_lose(engine)
        failed = [name for name in failed_after_port(engine) if name not in this_release]
        if this_release:
            _, changed = save_as_fit(engine, list(this_release), force)
        else:
            _, changed = save(engine, force=force)
        changed = list(dict.fromkeys([*changed, *save_record(engine)]))
        series = engine.series()
        tracked, untracked = engine.changed_files()
    for topic in series.topics:
        if topic.name in failed and f"topics/{topic.name}.patch" in changed:
            note(
                f"The edit to {topic.name} will go into the other releases' cuts too. "
                f"If only {series.pin.tag} needs it, run `port.py save --this-release {topic.name}`."
            )
    if tracked or untracked:
        note(f"Only commits are saved. Not committed: {first_of(tracked + untracked)}.")
    return series, changed
