"""A hunk ends in the same chain of enclosing things that it was written in."""

import functools
import keyword
import re

from vllm_fork.code.edits import word_likeness
from vllm_fork.code.structure import Chain, Part
from vllm_fork.merge.place import Unsure
from vllm_fork.merge.region import Region

_ALIKE = 0.5
_CONTROL = re.compile(r"(if|elif|else|for|while|switch|case)\b")
_NEGATION = re.compile(r"\bnot\b|!=")


def quoted(label: str) -> str:
    return f"`{label}`" if len(label) <= 60 else f"`{label[:57]}...`"


def describe(labels: tuple[str, ...], others: tuple[str, ...]) -> str:
    """The outermost thing in one chain that the other lacks."""
    own = [label for label in labels if label not in others] or list(labels[-1:])
    return quoted(own[0]) if own else "the top level"


def check_lines(old: Region, old_line: int, new: Region, new_line: int, outside: bool = False) -> str:
    """`outside` leaves out whatever begins on the lines themselves."""
    was = old.parts_around(old_line)
    now = new.parts_around(new_line)
    if outside:
        was = [part for part in was if old.span(part).start < old_line]
        now = [part for part in now if new.span(part).start < new_line]
    if not old.outline.python and (old.structure.errors or new.structure.errors):
        _check_indented_blocks(old, old_line, new, new_line)
    return check_parts(old, was, new, now)


def _check_indented_blocks(old: Region, old_line: int, new: Region, new_line: int) -> None:
    """Macros can make a grammar miss a block. Its indentation still shows it."""
    was = tuple(filter(_CONTROL.match, old.by_indentation.chain(old_line)))
    now = tuple(filter(_CONTROL.match, new.by_indentation.chain(new_line)))
    if was != now:
        raise _in_another_chain(was, now)


def _in_another_chain(was: Chain, now: Chain) -> Unsure:
    return Unsure(
        f"has the lines around the topic's change in {describe(now, was)} now, "
        f"and the topic was written for {describe(was, now)}"
    )


def check_parts(old: Region, was: list[Part], new: Region, now: list[Part]) -> str:
    """Raises unless the chains agree. In Python a block may be reworded, added or taken away: returns how."""
    old_labels = tuple(part.label for part in was)
    new_labels = tuple(part.label for part in now)
    if old_labels == new_labels:
        for before, after in zip(was, now, strict=True):
            _check_namesakes(old, before, new, after)
        return ""
    lost = [part for part in was if part.label not in new_labels]
    gained = [part for part in now if part.label not in old_labels]
    only_blocks = all(part.kind in ("block", "branch") for part in lost + gained)
    if old.outline.python and only_blocks and (change := _block_change(old, lost, new, gained)):
        kept = [part.label for part in was if part not in lost]
        if kept == [part.label for part in now if part not in gained]:
            return change
    raise _in_another_chain(old_labels, new_labels)


@functools.lru_cache(maxsize=256)
def _check_namesakes(old: Region, before: Part, new: Region, after: Part) -> None:
    """A label may not be enough: there are overloads, and blocks with one condition."""
    olds = old.namesakes(old.chain_of(before))
    news = new.namesakes(new.chain_of(after))
    if len(news) == 1 == len(olds):
        return
    with_header = [part for part in news if before.header and part.header == before.header]
    if with_header == [after]:
        return
    if before.header and after.header != before.header:
        taken = any(part.header == after.header for part in olds)
        if with_header or taken or len(news) != len(olds):
            raise Unsure(f"has the lines around the topic's change in another {quoted(before.label)}")
    code = old.code_of(before)
    lead = _lead(old, before)
    if lead != _lead(new, after):
        # If as many as before begin as ours did, then ours is one of those, and not this one.
        old_count = sum(_lead(old, part) == lead for part in olds)
        new_count = sum(_lead(new, part) == lead for part in news)
        if new_count >= old_count:
            raise Unsure(f"has the lines around the topic's change in another {quoted(before.label)}")
    if len(news) <= len(olds):
        return
    others = {tuple(old.code_of(part)) for part in olds if part is not before}
    for part in news:
        candidate = new.code_of(part)
        if part is not after and tuple(candidate) not in others and word_likeness(code, candidate) >= _ALIKE:
            raise Unsure(f"added a look-alike of {quoted(before.label)}, which the topic changes")


def _lead(region: Region, part: Part) -> list[str]:
    """Its first lines. They are all that names a row of a table, or a long command."""
    return region.code_of(part)[:2]


def _count(region: Region, label: str) -> int:
    return sum(part.label == label for part in region.top.walk())


def _block_change(old: Region, lost: list[Part], new: Region, gained: list[Part]) -> str | None:
    """None if the lines may have gone to another block, or have a new alternative beside them."""
    # A block that the lines left must be gone, and one that they entered must be new.
    if any(_count(new, part.label) >= _count(old, part.label) for part in lost):
        return None
    if any(_count(new, part.label) <= _count(old, part.label) for part in gained):
        return None
    if lost and _as_nested_ifs(lost) == _as_nested_ifs(gained):  # `else: if` became `elif`, or the reverse.
        return f"changed {quoted(lost[-1].label)} to {quoted(gained[-1].label)}"
    if len(lost) == len(gained):
        pairs = list(zip(lost, gained, strict=True))
        if pairs and all(_is_reworded(old, before, new, after) for before, after in pairs):
            return f"changed {quoted(lost[0].label)} to {quoted(gained[0].label)}"
        return None
    if lost and gained:
        return None
    if lost:
        return f"took them out of {quoted(lost[0].label)}"
    if any(part.kind == "branch" or _has_else(part) for part in gained):
        return None
    return f"put them in {quoted(gained[0].label)}"


def _as_nested_ifs(parts: list[Part]) -> list[str]:
    labels = []
    for part in parts:
        if part.label.startswith("elif"):
            labels += ["else", part.label.removeprefix("el")]
        else:
            labels.append(part.label)
    return labels


def _terms(label: str) -> set[str]:
    """What a header is about: its names, strings and numbers. Of `req.done` that is `done`."""
    return set(re.findall(r"\b\w+\b(?!\.\w)", label)) - set(keyword.kwlist)


def _clauses(condition: str) -> set[str]:
    clauses = re.split(r" (?:and|or) ", condition.partition(" ")[2])
    return {re.sub(r"[\s()]", "", clause) for clause in clauses}


def _is_related(before: str, after: str) -> bool:
    """A condition may gain or lose clauses. With one put in another's place, it is another condition."""
    if before.startswith(("for", "async for")):
        return bool(_terms(before) & _terms(after))
    pieces_of = _clauses if before.startswith(("if", "elif", "while")) else _terms
    old = pieces_of(before)
    new = pieces_of(after)
    return old <= new or new <= old


def _has_else(block: Part) -> bool:
    return block.label.startswith("if") and any(child.kind == "branch" for child in block.children)


def _is_reworded(old: Region, before: Part, new: Region, after: Part) -> bool:
    keywords = {re.sub(r"^el(?=if)|\W.*", "", part.label) for part in (before, after)}
    if len(keywords) > 1 or not _is_related(before.label, after.label):
        return False
    words = [_NEGATION.sub("", part.label).split() for part in (before, after)]
    if re.sub(r"\W", "", "".join(words[0])) == re.sub(r"\W", "", "".join(words[1])):
        # Only a negation, an operator or brackets differ, and the first two turn the block around.
        return re.sub(r"[\s()]", "", before.label) == re.sub(r"[\s()]", "", after.label)
    code = old.code_of(before)
    for part in new.top.walk():
        if part.kind not in ("block", "branch") or part in after.lineage or after in part.lineage:
            continue
        if not _count(old, part.label) and word_likeness(code, new.code_of(part)) >= _ALIKE:
            return False  # Another new block could be the old one just as well.
    return True
