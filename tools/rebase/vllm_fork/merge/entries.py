"""Keys, pins, members and list items: they are placed by name, whatever became of their neighbours' lines."""

from vllm_fork.code.outline import indent_of
from vllm_fork.code.structure import Part
from vllm_fork.merge.chains import check_parts
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.place import Place, blank_run
from vllm_fork.merge.region import Region

_NAMED = ("entry", "definition")


def are_entries(parts: list[Part]) -> bool:
    return bool(parts) and all(part.kind in (*_NAMED, "item") for part in parts)


def added_entries(hunk: Hunk) -> list[Part]:
    """What the hunk inserts, if that is whole entries of one table or list and nothing else."""
    if hunk.inserts_statements or "".join(hunk.removed).strip() or hunk.topic_region is None:
        return []
    parts = hunk.topic_region.siblings_in(hunk.edit.new_start, hunk.edit.new_end)
    # In C++ a case may fall through to the next.
    has_arms = hunk.topic_region.language in ("rust", "shell")
    are_arms = has_arms and all(_is_arm(part) for part in parts)
    return parts if are_entries(parts) or are_arms else []


def _is_arm(part: Part) -> bool:
    return part.kind == "branch" and not part.label.startswith("el")


def _holders(hunk: Hunk, parts: list[Part], base: Region, ours: Region) -> tuple[Part, Part] | None:
    """The table or list that the topic adds these to, in the base and in upstream's version."""
    if not parts:
        return None
    assert hunk.topic_region and parts[0].parent
    chain = hunk.topic_region.chain_of(parts[0].parent)
    olds = base.namesakes(chain)
    news = ours.namesakes(chain)
    if len(olds) != 1 or len(news) != 1:
        return None
    return olds[0], news[0]


def upstream_has(hunk: Hunk, base: Region, ours: Region) -> bool:
    """Whether upstream added the same named entries, anywhere in the same table."""
    parts = added_entries(hunk)
    holders = _holders(hunk, parts, base, ours)
    if holders is None or hunk.topic_region is None:
        return False
    old, new = holders
    for part in parts:
        theirs = new.children_by_label.get(part.label, [])
        if part.kind not in _NAMED or part.label in old.children_by_label or len(theirs) != 1:
            return False
        if _text(ours, theirs[0]) != _text(hunk.topic_region, part):
            return False
    return True


def _text(region: Region, part: Part) -> tuple[str, tuple[str, ...]]:
    return "\n".join(region.code_of(part)).rstrip(","), region.structure.conditions_at(part.start)


def by_name(hunk: Hunk, base: Region, ours: Region) -> Place | None:
    parts = added_entries(hunk)
    holders = _holders(hunk, parts, base, ours)
    if holders is None:
        return None
    old, new = holders
    depth = len(base.top.chain)
    check_parts(base, old.lineage[depth:], ours, new.lineage[len(ours.top.chain) :])
    earlier = [part for part in old.children if base.span(part).start < hunk.edit.start]
    later = old.children[len(earlier) :]
    if all(part.kind in _NAMED for part in parts):
        return _among_entries(hunk, base, ours, new, earlier, later)
    return _between_items(hunk, base, ours, new, earlier[-1:], later[:1])


def _again(part: Part, holder: Part) -> Part | None:
    """The same entry in upstream's table, if its label leaves no doubt."""
    assert part.parent
    found = holder.children_by_label.get(part.label, [])
    was_unique = len(part.parent.children_by_label[part.label]) == 1
    return found[0] if was_unique and len(found) == 1 else None


def _among_entries(
    hunk: Hunk, base: Region, ours: Region, new: Part, earlier: list[Part], later: list[Part]
) -> Place | None:
    """Behind the entry that it followed, else before the next, else behind the nearest that is left."""
    for part in [*earlier[-1:], *later[:1], *reversed(earlier[:-1]), *later[1:]]:
        if found := _again(part, new):
            beside = _behind if base.span(part).start < hunk.edit.start else _before
            if place := beside(hunk, base, part, ours, found):
                return place
    return None


def _between_items(
    hunk: Hunk, base: Region, ours: Region, new: Part, previous: list[Part], following: list[Part]
) -> Place | None:
    """Order may matter in a list. Both neighbours must be there, with only new items between them."""
    neighbours = [*previous, *following]
    found = [again for part in neighbours if (again := _again(part, new))]
    if not found or len(found) < len(neighbours):
        return None
    # A missing neighbour is that end of the list.
    first = new.children.index(found[0]) + 1 if previous else 0
    last = new.children.index(found[-1]) if following else len(new.children)
    if first > last:
        return None  # Upstream swapped the neighbours.
    old_list = neighbours[0].parent
    assert old_list
    between = new.children[first:last]
    if any(part.label in old_list.children_by_label or part.kind == "statement" for part in between):
        return None
    beside = _behind if previous else _before
    place = beside(hunk, base, neighbours[0], ours, found[0])
    if place is None:
        return None
    return place._replace(beside_addition=bool(between))


def _behind(hunk: Hunk, base: Region, part: Part, ours: Region, found: Part) -> Place | None:
    line = ours.span(found).stop
    # A comma on only one of the two would have to be added or removed, which is an edit of its own.
    if not _is_arm(found) and ours.code(line - 1).endswith(",") != _ends_with_comma(hunk):
        return None
    gap = blank_run(base.outline.lines, hunk.edit.start - 1, -1, hunk.edit.start)
    return _at(hunk, base, part, ours, found, line + blank_run(ours.outline.lines, line, 1, gap))


def _before(hunk: Hunk, base: Region, part: Part, ours: Region, found: Part) -> Place | None:
    line = ours.span(found).start
    if found.parent and found.parent is not ours.top and found.parent.start == found.start:
        return None  # The brackets open on the neighbour's line.
    if ours.code(ours.span(found).stop - 1).endswith(",") and not _ends_with_comma(hunk):
        return None
    # The comment above an entry stays with it.
    while line > ours.scope.start and ours.outline.lines[line - 1].strip() and not ours.code(line - 1):
        line -= 1
    gap = blank_run(base.outline.lines, hunk.edit.end, 1, len(base.outline.lines))
    return _at(hunk, base, part, ours, found, line - blank_run(ours.outline.lines, line - 1, -1, gap))


def _ends_with_comma(hunk: Hunk) -> bool:
    assert hunk.topic_region
    code = filter(None, map(hunk.topic_region.code, range(hunk.edit.new_start, hunk.edit.new_end)))
    return "".join(code).endswith(",")


def _at(hunk: Hunk, base: Region, part: Part, ours: Region, found: Part, line: int) -> Place | None:
    assert hunk.topic_region
    shift = indent_of(ours.code(ours.span(found).start)) - indent_of(base.code(base.span(part).start))
    if ours.outline.python and not ours.outline.statement_across(line):
        return None  # The brackets close on the neighbour's line.
    if not ours.outline.python:
        conditions = hunk.topic_region.structure.conditions_at(hunk.edit.new_start)
        if shift or conditions != ours.structure.conditions_at(found.start):
            return None
    return Place(line, line + blank_run(ours.outline.lines, line, 1, len(hunk.removed)), shift, True)
