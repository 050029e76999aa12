"""Checks of a merged file as a whole. A fault counts only if neither side had it by itself."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vllm_fork.code.flow import early_reads, local_names
from vllm_fork.code.languages import structure_of
from vllm_fork.code.outline import Outline, Scope
from vllm_fork.code.structure import Part, Structure
from vllm_fork.code.usage import parse_scope
from vllm_fork.merge import names
from vllm_fork.merge.chains import describe
from vllm_fork.merge.draft import Draft, Labels
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.imports import ImportEdit
from vllm_fork.merge.placed_hunk import PlacedHunk
from vllm_fork.merge.region import region_of
from vllm_fork.system import toml

_WORD = re.compile(r"(?<![\w.])(?<!->)(?<!::)[^\W\d]\w*")


class Fault(NamedTuple):
    placed: PlacedHunk
    reason: str  # Finishes a sentence that begins with "Upstream".
    name: str = ""


def unbound_fault(each: PlacedHunk, name: str) -> Fault:
    if re.search(rf"\b{re.escape(name)}\b", "".join(each.hunk.added)):
        return Fault(each, f"no longer has `{name}` there, which the topic uses", name)
    return Fault(each, f"now uses `{name}`, which the topic removes")


def _blame(placed: list[PlacedHunk], name: str) -> Fault | None:
    word = re.compile(rf"\b{re.escape(name)}\b")
    for each in placed:
        if word.search("".join(each.hunk.added + each.hunk.removed)):
            return unbound_fault(each, name)
    return None


def _edits_imports(hunk: Hunk) -> bool:
    """That cannot break the syntax, and `names` sees to what it binds."""
    return ImportEdit.of(hunk) is not None and "__future__" not in "".join(hunk.added)


def python_faults(draft: Draft, placed: list[PlacedHunk]) -> Iterator[Fault]:
    """A function that reads as it did needs no check: the topic's author has seen it with the hunk."""
    risky = [each for each in placed if each.base.lines != each.ours.lines and not _edits_imports(each.hunk)]
    if not risky:
        return
    text = draft.text(Labels())
    if not names.compiles(text):
        if names.compiles(draft.ours.text):
            for each in risky:
                if names.compiles(each.hunk.topic.text):
                    yield Fault(each, "changed it so that the merged code would not compile")
        return
    by_scope: dict[Scope, list[PlacedHunk]] = {}
    for each in risky:
        if each.ours.scope.kind != "class" and not each.is_helper:
            by_scope.setdefault(each.ours.scope, []).append(each)
    merged = Outline(text) if by_scope else None
    for own in by_scope.values():
        assert merged
        for name in _read_too_early(own[0], merged):
            if fault := _blame(own, name):
                yield fault


def _read_too_early(each: PlacedHunk, merged: Outline) -> list[str]:
    ours = each.ours
    index = ours.outline.named(ours.scope.qualname).index(ours.scope)
    scopes = merged.named(ours.scope.qualname)[index : index + 1]
    topic = each.hunk.topic_region
    if not scopes or topic is None:
        return []
    merged_tree = parse_scope(merged, scopes[0])
    if merged_tree is None:
        return []
    local = local_names(merged_tree)
    if ours.scope.parent is None and not early_reads(merged_tree, local):
        return []
    our_tree = parse_scope(ours.outline, ours.scope)
    topic_tree = parse_scope(topic.outline, topic.scope)
    if our_tree is None or topic_tree is None:
        return []
    if ours.scope.parent:
        # A variable that one side took away must not turn into a global of the same name.
        local |= local_names(our_tree) - local_names(topic_tree)
    early = {read.id for read in early_reads(merged_tree, local)}
    for tree in (our_tree, topic_tree):
        early -= {read.id for read in early_reads(tree, early)}
    return sorted(early)


def other_faults(draft: Draft, placed: list[PlacedHunk]) -> Iterator[Fault]:
    """For files that are not Python."""
    if not placed:
        return
    first = placed[0]
    if first.base.lines == first.ours.lines:
        return
    base = first.base.structure
    ours = first.ours.structure
    topic = region_of(first.hunk.topic, first.hunk.topic.module, first.hunk.path).structure
    language = first.ours.language
    texts = draft.text(Labels()), draft.ours.text, first.hunk.topic.text
    merged = structure_of(language, texts[0])
    breaks_toml = language == "toml" and list(map(_is_toml, texts)) == [False, True, True]
    if breaks_toml or merged.errors > ours.errors + max(topic.errors - base.errors, 0):
        yield from (Fault(each, "changed it so that the merged file would not parse") for each in placed)
        return
    starts = draft.starts()
    for each in placed:
        for offset in range(len(each.splice.lines)):
            line = each.hunk.edit.new_start + offset
            wanted = topic.chain(line)
            found = merged.chain(starts[each.splice] + offset)
            if topic.code[line].strip() and wanted != found:
                yield Fault(
                    each, f"changed it so that the topic's lines would be in {describe(found, wanted)}"
                )
                break
    declared = {name for side in (base, topic) for part in side.root.walk() for name in part.binds}
    text = "".join(line for each in placed for line in each.hunk.added + each.hunk.removed)
    candidates = declared & set(_WORD.findall(text))
    unbound = _undeclared(merged, candidates)
    for side in (ours, topic):
        unbound -= _undeclared(side, unbound)
    if language == "dockerfile":
        in_merged, in_ours, in_topic = map(_undefined_stages, texts)
        unbound |= in_merged - in_ours - in_topic
    yield from filter(None, (_blame(placed, name) for name in sorted(unbound)))


def _is_toml(text: str) -> bool:
    """The grammar does not know that a dotted key and a table can be one thing."""
    try:
        toml.loads(text)
    except ValueError:
        return False
    return True


def _undefined_stages(dockerfile: str) -> set[str]:
    used = re.findall(r"(?:\bfrom=|^FROM )([\w.-]+)", dockerfile, re.MULTILINE)
    return set(used) - set(re.findall(r"(?im)^FROM .* AS (\S+)", dockerfile))


def _reach(structure: Structure, declaration: Part) -> range:
    """The lines on which a declared name can be used."""
    if structure.lexical:
        # To the end of its block. A variable counts from its own line, and a function from the top.
        holder = declaration.parent or structure.root
        is_ordered = declaration.kind == "statement"
    else:
        # To the end of the file. A function that sets it may be called from anywhere.
        holder = structure.root
        is_ordered = all(each.kind != "definition" for each in declaration.lineage)
    return range(declaration.start if is_ordered else holder.start, holder.end)


def _undeclared(structure: Structure, candidates: set[str]) -> set[str]:
    """Those of the names that some line uses where no declaration reaches."""
    if not candidates:
        return set()
    reach: dict[str, list[range]] = {name: [] for name in candidates}
    for part in structure.root.walk():
        for name in candidates.intersection(part.binds):
            reach[name].append(_reach(structure, part))
    return {
        name
        for number, line in enumerate(structure.code)
        for name in candidates.intersection(_WORD.findall(line))
        if not any(number in lines for lines in reach[name])
    }
