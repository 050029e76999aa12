"""Folding `fixup!`, `amend!` and `squash!` commits into their topics, as `git rebase --autosquash` would."""

import re
from dataclasses import replace

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Store
from vllm_fork.series.commits import change_of, restacked
from vllm_fork.series.topic import Series, Topic, trailer_values, unique_names, with_trailer

_FIXUP = re.compile(r"(?P<kind>fixup|amend|squash)! +(?:(?:fixup|amend|squash)! +)*(?P<target>.+)")


def is_fixup(topic: Topic) -> bool:
    return _FIXUP.fullmatch(topic.subject) is not None


def require_no_fixup(series: Series) -> None:
    for topic in filter(is_fixup, series.topics):
        raise BadInput(f"{topic.subject!r} is not folded into its topic yet.", "Run `port.py save` first.")


def _refusal(series: Series, fixup: Topic, why: str) -> BadInput:
    return BadInput(
        f"{fixup.subject!r} cannot be folded: {why}.",
        f"Fold or reword it with `git rebase -i --autosquash {series.base[:12]}`, then save again.",
    )


def _target(series: Series, fixup: Topic, earlier: list[Topic]) -> Topic:
    """By git's rules: a whole subject, a commit id, or the start of a subject. A topic's name works too."""
    match = _FIXUP.fullmatch(fixup.subject)
    assert match
    wanted = match["target"]
    for found in (
        [topic for topic in earlier if topic.subject == wanted],
        [topic for topic in earlier if len(wanted) >= 4 and topic.commit.startswith(wanted)],
        [topic for topic in earlier if topic.name == wanted],
        [topic for topic in earlier if topic.subject.startswith(wanted)],
    ):
        if len(found) > 1:
            raise _refusal(series, fixup, f"it could mean {found[0].name} or {found[1].name}")
        if found:
            return found[0]
    raise _refusal(series, fixup, "no topic below it has that subject")


def _message(series: Series, message: str, fixup: Topic) -> str:
    body = fixup.message.partition("\n")[2].lstrip("\n")
    if fixup.subject.startswith("squash!") and body:
        raise _refusal(series, fixup, "a person must join the two messages")
    if not fixup.subject.startswith("amend!") or not body:
        return message
    name = trailer_values(message, "Topic")
    if name and not trailer_values(body, "Topic"):
        return with_trailer(body, "Topic", name[0])
    return body


def with_fixups_folded(store: Store, series: Series) -> tuple[Series, list[str]]:
    """The series ends in the same tree. Also returns the names of the topics that took a fixup."""
    fixups: dict[Topic, list[Topic]] = {}
    for commit in series.topics:
        if is_fixup(commit):
            fixups[_target(series, commit, list(fixups))].append(commit)
        else:
            fixups[commit] = []
    if len(fixups) == len(series.topics):
        return series, []
    from vllm_fork.merge.carry import carry  # Not at the top: `status` must start quickly.

    first_fixup = next(filter(is_fixup, series.topics))
    tree = store.tree_of(series.base)
    trees = []
    messages = []
    for topic, its_fixups in fixups.items():
        for commit in (topic, *its_fixups):
            change = change_of(store, commit)
            if change.before == tree:
                tree = change.after
                continue
            merge = carry(change, tree)
            if merge.conflicts:
                # A topic conflicts only because some fixup was moved in front of it.
                blamed = commit if is_fixup(commit) else first_fixup
                path = merge.conflicts[0].source.path
                raise _refusal(series, blamed, f"it conflicts with another topic in {path}")
            tree = merge.tree
        message = topic.message
        for fixup in its_fixups:
            message = _message(series, message, fixup)
        trees.append(tree)
        messages.append(message)
    if tree != store.tree_of(series.head):
        raise _refusal(series, first_fixup, "in another order, the commits give other files")
    names = unique_names(messages)
    topics = [
        replace(topic, name=name, message=message)
        for topic, name, message in zip(fixups, names, messages, strict=True)
    ]
    folded_into = [name for name, its_fixups in zip(names, fixups.values(), strict=True) if its_fixups]
    return restacked(store, series.pin, series.base, zip(topics, trees, strict=True)), folded_into
