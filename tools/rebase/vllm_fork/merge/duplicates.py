"""A name, key or pin that both sides added. Only one of the two would count, and nothing would say so."""

import re

from vllm_fork.code.outline import Outline, Scope, Statement
from vllm_fork.code.structure import Part
from vllm_fork.code.usage import bindings, mentioning, owner_of, usage_of
from vllm_fork.merge.chains import quoted
from vllm_fork.merge.hunks import Hunk
from vllm_fork.merge.names import imports_in
from vllm_fork.merge.place import Unsure
from vllm_fork.merge.region import Region

# Blank lines and comments may lie between a table's last entry and the hunk.
_TRAILING_LINES = 50


def check_duplicates(hunk: Hunk, base: Region, ours: Region, line: int) -> None:
    """`line` is where the hunk goes in `ours`."""
    if hunk.base.python:
        _check_python_names(hunk, base, ours)
    topic = hunk.topic_region
    if topic is None or hunk.inserts_statements or base.lines == ours.lines:
        return
    start = hunk.edit.new_start - topic.scope.start
    for part in topic.structure.starting_in(start, start + len(hunk.added)):
        _check_key(part, topic, base, ours, line)
        for name in part.binds:
            _check_declaration(name, part, topic, base, ours, line)


def _holder_at(region: Region, chain: tuple[str, ...], line: int) -> Part | None:
    """Of the tables or blocks with this chain, the one that the line is in."""
    before = [part for part in region.namesakes(chain) if region.span(part).start <= line]
    if not before or line > region.span(before[-1]).stop + _TRAILING_LINES:
        return None
    return before[-1]


def _same_key(label: str, holder: Part) -> list[Part]:
    """A pin with no marker applies everywhere, so it clashes with any pin of its package."""
    package, _, marker = label.partition("; ")
    if holder.chain and not holder.label.endswith(("dependencies", "requires")):
        return holder.children_by_label.get(label, [])
    if marker:
        return holder.children_by_label.get(label, []) + holder.children_by_label.get(package, [])
    return holder.children_by_label.get(label) or [
        part for part in holder.children if part.label.startswith(f"{package}; ")
    ]


def _check_key(part: Part, topic: Region, base: Region, ours: Region, line: int) -> None:
    is_named = part.label.startswith(("FROM ", "- label: ", "- name: ", "- key: ", "- id: "))
    implements_trait = part.label.startswith("impl ") and " for " in part.label
    if part.parent is None or not (part.kind in ("entry", "branch") or is_named or implements_trait):
        return
    chain = topic.chain_of(part.parent)
    holder = _holder_at(ours, chain, line)
    opens_on_this_line = part.parent.kind == "brackets" and part.parent.start == part.start
    if holder is None or opens_on_this_line:
        return
    conditions = topic.structure.conditions_at(part.start)
    clashes = _same_key(part.label, holder)
    count = sum(ours.structure.conditions_at(each.start) == conditions for each in clashes)
    # Only a clash that upstream added counts. The topic's author saw those in the base.
    counts_in_base = [len(_same_key(part.label, each)) for each in base.namesakes(chain)]
    if counts_in_base and count > max(counts_in_base):
        raise Unsure(f"now sets {quoted(part.label)} too")


def _declares(holder: Part, name: str, lexical: bool) -> bool:
    parts = holder.children if lexical else holder.walk()
    return any(name in part.binds for part in parts)


def _check_declaration(name: str, part: Part, topic: Region, base: Region, ours: Region, line: int) -> None:
    lexical = topic.structure.lexical
    around = part.parent
    while around and around.parent and not lexical and around.kind != "definition":
        around = around.parent
    if around is None or not name:
        return
    # In an inner block, a name of the topic's would hide upstream's from the lines below.
    holders = [around]
    while lexical and holders[-1].parent and holders[-1].kind != "definition":
        holders.append(holders[-1].parent)
    for chain in map(topic.chain_of, holders):
        holder = _holder_at(ours, chain, line)
        olds = base.namesakes(chain)
        is_new = olds and not any(_declares(each, name, lexical) for each in olds)
        if holder and is_new and _declares(holder, name, lexical):
            raise Unsure(f"now defines `{name}` too")


def _class_around(scope: Scope) -> Scope | None:
    while scope.parent and scope.kind != "class":
        scope = scope.parent
    return scope if scope.parent else None


def _counterparts(scope: Scope, base: Region, ours: Region) -> tuple[Scope, Scope] | None:
    """A scope of the topic's file, in the base and in upstream's tree."""
    old: Scope | None = base.scope
    new: Scope | None = ours.scope
    while old and new:
        if old.qualname == scope.qualname:
            return (old, new) if old.kind == new.kind else None
        old = old.parent
        new = new.parent
    if scope.parent is None:
        return base.outline.module, ours.outline.module
    inner = ours.scope.qualname + scope.qualname.removeprefix(base.scope.qualname)
    olds = base.outline.named(scope.qualname)
    news = ours.outline.named(inner)
    return (olds[0], news[0]) if len(olds) == 1 == len(news) else None


def _same_import(name: str, topic: Outline, mine: Statement, ours: Outline, theirs: list[Statement]) -> bool:
    """`import a.b` and `import a.c` bind one thing too."""

    def sources(outline: Outline, statement: Statement) -> set[tuple[str, str | None]]:
        imports = [each for each in imports_in(outline, statement) if each.bound == name]
        return {(each.module if each.name or each.alias else name, each.name) for each in imports}

    own = sources(topic, mine)
    return bool(own) and all(sources(ours, statement) == own for statement in theirs)


def _check_python_names(hunk: Hunk, base: Region, ours: Region) -> None:
    for statement in hunk.touched_statements:
        owner = owner_of(hunk.topic, statement)
        usage = usage_of(hunk.topic, statement)
        for name in sorted(usage.binds - {"_"}):
            _check_bound_name(name, hunk, statement, owner, base, ours)
        if owner.qualname == base.scope.qualname and base.lines != ours.lines:
            _check_assigned_keys(usage.changes, base, ours)
            if owner.kind == "def":
                _check_hidden_globals(hunk, statement, owner, ours)


def _check_bound_name(
    name: str, hunk: Hunk, statement: Statement, owner: Scope, base: Region, ours: Region
) -> None:
    scope = _class_around(owner) if name.startswith("self.") else owner
    if scope is None or name.removeprefix("self.") not in ours.outline.text:
        return
    pair = _counterparts(scope, base, ours)
    if pair is None:
        return
    old_scope, new_scope = pair
    if bindings(base.outline, old_scope, name):
        return  # The name is not new, so the topic's author knew of the other binding.
    theirs = bindings(ours.outline, new_scope, name)
    if theirs and not _same_import(name, hunk.topic, statement, ours.outline, theirs):
        raise Unsure(f"now defines `{name}` too")
    if scope.kind == "class":
        _check_member(name, base, ours, pair)
    is_local_variable = owner.kind == "def" and "." not in name and not hunk.topic.is_import(statement)
    if not is_local_variable or theirs:
        return
    if _reads(ours.outline, new_scope, name) and not _reads(base.outline, old_scope, name):
        raise Unsure(f"now uses another `{name}` there, which the topic's variable would hide")


def _check_member(name: str, base: Region, ours: Region, classes: tuple[Scope, Scope]) -> None:
    """An attribute clashes with a method, property or field of its name."""
    other = name.removeprefix("self.") if name.startswith("self.") else f"self.{name}"
    if bindings(ours.outline, classes[1], other) and not bindings(base.outline, classes[0], other):
        raise Unsure(f"now defines `{other}` too")


def _check_assigned_keys(paths: set[str], base: Region, ours: Region) -> None:
    for path in sorted(paths):
        table, _, key = path.partition(".'")
        if key:
            assigns = re.compile(rf"""{re.escape(table)}\[["']{re.escape(key[:-1])}["']\] = """)
            if any(map(assigns.search, ours.lines)) and not any(map(assigns.search, base.lines)):
                raise Unsure(f"now sets `{key[:-1]}` too")


def _reads(outline: Outline, scope: Scope, name: str) -> bool:
    paths = (path for each in mentioning(outline, scope, name) for path in usage_of(outline, each).reads)
    return any(path.partition(".")[0] == name for path in paths)


def _check_hidden_globals(hunk: Hunk, statement: Statement, owner: Scope, ours: Region) -> None:
    for name in sorted({path.partition(".")[0] for path in usage_of(hunk.topic, statement).reads}):
        theirs = bindings(ours.outline, ours.scope, name)
        if not theirs or all(map(ours.outline.is_import, theirs)) or bindings(hunk.topic, owner, name):
            continue
        if bindings(hunk.topic, hunk.topic.module, name) and not bindings(hunk.base, hunk.scope, name):
            raise Unsure(f"now has a variable `{name}` there, which hides the one that the topic means")
