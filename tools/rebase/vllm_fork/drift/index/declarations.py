"""The names whose declarations differ between two releases.

Downstream code can only break where it uses one of them, so a large scan reads nothing else. This goes by
names and text alone. Naming too many costs time, and naming too few would hide a break.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from vllm_fork.drift.index.corpus import ClassHeader, Corpus
from vllm_fork.drift.index.handles import Handles

_AFTER_CLASS = re.compile(r"\n(?! )(?:def |async def |@|\w+(?:: .*)? = |if |try:)")
# Not the lexer's job, since a paragraph may start or end inside a docstring.
_COMMENT = re.compile(r"  # .*")
_FUNCTION = re.compile(r"def (\w+)(?:\[.*?\])?\((.*?)\)(?: -> ([^:]*))?:(?=\n|$| \.\.\.| pass| return)", re.S)
_STORE = re.compile(r"self\.(\w+)(?:(?:: ([^=\n]+))? ?= ?(?!=)([\w.]*[(\[{]?)|: (.+)|, (?=[\w., ]+ = ))")
_FIELD = re.compile(r"\n    (\w+)((?:: | = ).*(?:\n        .*)*)")
_NESTED_FIELD = re.compile(r"\n {4,8}(\w+)((?:: | = ).*)")
_GLOBAL = re.compile(r"\n(\w+)((?:: | = ).*(?:\n[ \])].*)*)")
_APP_STATE = re.compile(r"state\.(\w+) = ")
_RESULT = re.compile(r"\n +((?:return|yield) .*(?:\n.*,$)*)", re.M)
_OPTIONAL_ONLY = re.compile(r",(\*,)?\w+(:[^=,]*)?=[^*]*")
_QUOTED = re.compile(r"""["']([\w.-]+)["']""")
_WORD = re.compile(r"\w+")
_ANNOTATED = re.compile(r"(\w+):([^=]*?)(?==|,\*|,\w+[:=]|$)")
_DECLARED = re.compile(rb"\s*(?:self\.)?(\w+): |\s*(?:async )?def (\w+)|(\w+) = ")
CALLED_AS_OBJECT = ("__call__", "forward", "forward_oot", "forward_native")
_SPECIAL = ("__iter__", "__getitem__", "__enter__", "__getattr__")


class ChangedNames(msgspec.Struct):
    lost: set[str] = set()  # Members that some class no longer has in the same form.
    lost_fields: set[str] = set()  # Those of them that are keywords of a constructor, or config keys.
    called: set[str] = set()  # Functions and classes that take other arguments.
    objects: set[str] = set()  # Classes whose instances take other arguments when they are called.
    retyped: set[str] = set()  # Anything that holds or gives another type now.
    choices: set[str] = set()  # Strings that left a Literal.
    owners: dict[
        str, set[str]
    ] = {}  # For a common word above: the classes that it changed in. "" is a module.
    families: dict[str, set[str]] = {}  # For each of those: itself and its subclasses.
    handles: dict[str, set[str]] = {}  # And the names that hold one of these.


class _Header(NamedTuple):
    marks: str  # Decorators and `async`.
    parameters: str
    returns: str


def _without_space(text: str) -> str:
    return "".join(text.split()).rstrip(",")


def _plain_type(annotation: str) -> str:
    """The same for another spelling of a type, and for its optional form."""
    return _without_space(annotation).replace('"', "").replace("|None", "").lower()


def _split(text: str) -> dict[str, str]:
    """Each class's text by its name, and all the rest under ""."""
    rest, *classes = f"\n{text}".split("\nclass ")
    parts = {}
    outside = [rest]
    for chunk in classes:
        after = _AFTER_CLASS.search(chunk)
        end = after.start() if after else len(chunk)
        decorators = outside[-1].rpartition("\n\n")[2]
        name = _WORD.match(chunk)
        if name:
            parts[name[0]] = f"{decorators if '@' in decorators else ''}\nclass {chunk[:end].rstrip()}"
        outside.append(chunk[end:])
    return parts | {"": "\n\n".join(outside)}


def _own_paragraphs(old: str, new: str) -> Iterator[str]:
    """Of each text, those that the other lacks. No declaration has an empty line inside."""
    olds = old.split("\n\n")
    news = new.split("\n\n")
    shared = set(olds).intersection(news)
    for paragraphs in (olds, news):
        own = [paragraph for paragraph in paragraphs if paragraph not in shared]
        yield _COMMENT.sub("", "\n\n".join(["", *own]))


def _headers(text: str) -> dict[str, list[_Header]]:
    found = defaultdict(list)
    for match in _FUNCTION.finditer(text):
        above = text[text.rfind("\n\n", 0, match.start()) + 1 : match.start()]
        marks = above[above.find("@") :] if "@" in above else above.rpartition("\n")[2]
        found[match[1]].append(_Header(*map(_without_space, (marks, match[2], match[3] or ""))))
    return found


def _stores(text: str) -> dict[str, set[str]]:
    """For each attribute, what tells its type: an annotation, or the call or bracket that it is set to."""
    found: dict[str, set[str]] = defaultdict(set)
    for name, annotation, value, bare_annotation in _STORE.findall(text):
        telling = value if value.endswith(("(", "[", "{")) else ""
        found[name].add(_plain_type(annotation or bare_annotation) or telling)
    return found


def _members(text: str) -> set[str]:
    return {*_headers(text), *_stores(text), *(name for name, _ in _FIELD.findall(text))}


def _class_header(text: str) -> str:
    return _without_space(text.partition(":\n")[0])


class _Comparison:
    def __init__(self, new_classes: set[str]) -> None:
        self._new_classes = new_classes
        self.names = ChangedNames()
        self.aliases: set[str] = set()  # Types at module level that mean something else now.
        self.rebased: set[str] = set()  # Classes whose header changed.

    def note(self, group: set[str], owner: str, name: str) -> None:
        group.add(name)
        self.names.owners.setdefault(name, set()).add(owner)

    def parts(self, owner: str, old: str, new: str) -> None:
        """One class, or a module less its classes."""
        before, after = _own_paragraphs(old, new)
        self._functions(owner, before, after, new)
        self._attributes(owner, before, after, new)
        self._results(owner, old, before, after)
        self._results(owner, new, after, before)
        if "Literal[" in before:
            for literal in re.findall(r"Literal\[[^\]]*\]", before):
                self._choices(literal, after)
        if not owner:
            self._globals(before, after)
            return
        self._fields(owner, before, after, new)
        if _class_header(old) != _class_header(new):
            if "frozen=True" in _class_header(new) and "frozen=True" not in _class_header(old):
                self.gone(owner, old)  # None of its fields can be assigned any more.
            self.rebased.add(owner)
            self.names.called.add(owner)

    def gone(self, owner: str, text: str) -> None:
        for name in _members(text) - {"__init__"}:
            self.note(self.names.lost, owner, name)

    def _choices(self, literal: str, after: str) -> None:
        if _without_space(literal) not in _without_space(after):
            words = set(_QUOTED.findall(literal))
            others = (set(_QUOTED.findall(other)) for other in re.findall(r"Literal\[[^\]]*\]", after))
            self.names.choices |= min((words - other for other in others), key=len, default=set())

    def _functions(self, owner: str, before: str, after: str, new: str) -> None:
        olds = _headers(before)
        news = _headers(after)
        for name in olds.keys() | news.keys():
            was = olds.get(name, [])
            now = news.get(name, [])
            if was == now:
                continue
            if name in _SPECIAL and owner:
                self.names.retyped.add(owner)
            if not now and owner:
                self.note(self.names.lost, owner, name)
            if was and now:
                self._function(owner, name, was[-1], now[-1])
            elif was or name == "__init__":
                self._called(owner, name)

    def _function(self, owner: str, name: str, was: _Header, now: _Header) -> None:
        if was.returns and now.returns and _plain_type(was.returns) != _plain_type(now.returns):
            self.note(self.names.retyped, owner, name)
            if name in CALLED_AS_OBJECT:
                self.names.objects.add(owner)
        if ("property" in was.marks) != ("property" in now.marks):
            self.note(self.names.lost, owner, name)
        added = now.parameters.lower().removeprefix(was.parameters.lower())
        if was.marks == now.marks and (not added or _OPTIONAL_ONLY.fullmatch(added)):
            return
        self._called(owner, name)
        types = dict(_ANNOTATED.findall(now.parameters))
        for parameter, annotation in _ANNOTATED.findall(was.parameters):
            # It may be kept as an attribute, or reach an override that has no annotations of its own.
            if _plain_type(types.get(parameter, annotation)) != _plain_type(annotation):
                self.note(self.names.retyped, owner, parameter if name == "__init__" else name)

    def _called(self, owner: str, name: str) -> None:
        if name == "__init__":
            self.names.called.add(owner)
            return
        self.note(self.names.called, owner, name)
        if name in CALLED_AS_OBJECT:
            self.names.objects.add(owner)

    def _attributes(self, owner: str, before: str, after: str, new: str) -> None:
        news = _stores(after)
        for name, types in _stores(before).items():
            if name in news:
                if types - news[name] - {""} and news[name] - types - {""}:
                    self.note(self.names.retyped, owner, name)
            elif not re.search(rf"self\.{name}(?:: | = )", new):
                self.note(self.names.lost, owner, name)

    def _results(self, owner: str, text: str, own: str, others: str) -> None:
        """A function with no annotation is typed by what it returns."""
        for result in _RESULT.findall(own):
            at = text.find(result) if result not in others else -1
            header = _FUNCTION.match(text, text.rfind("def ", 0, at)) if at >= 0 else None
            if header and not header[3]:
                self.note(self.names.retyped, owner, header[1])

    def _fields(self, owner: str, before: str, after: str, new: str) -> None:
        pattern = _NESTED_FIELD if "\n    class " in new else _FIELD
        olds = dict(pattern.findall(before))
        news = dict(pattern.findall(after))
        if list(olds.items()) != list(news.items()):
            self.names.called.add(owner)
        for name in olds.keys() | news.keys():
            was = olds.get(name)
            now = news.get(name)
            if name.isupper() and was != now:  # An enum's member, whose value another may now share.
                self.note(self.names.lost, owner, name)
                self.names.retyped.add(owner)
            if was and (not now or ("eprecat" in after.lower() and "eprecat" not in before.lower())):
                self.note(self.names.lost, owner, name)
                self.names.lost_fields.add(name)
            elif was and now and _plain_type(was.partition("=")[0]) != _plain_type(now.partition("=")[0]):
                self.note(self.names.retyped, owner, name)

    def _globals(self, before: str, after: str) -> None:
        for name in set(_APP_STATE.findall(before)).difference(_APP_STATE.findall(after)):
            self.names.lost.add(name)
        news = dict(_GLOBAL.findall(after))
        for name, value in _GLOBAL.findall(before):
            is_type = name[0].isupper() and not name.isupper()
            if is_type and _without_space(value) != _without_space(news.get(name, "")):
                self.names.retyped.add(name)
                # The users of one that is gone have changed too, and a Literal's loss is among the choices.
                lives_on = name in news or name in self._new_classes
                if lives_on and ("Literal[" not in value or "Literal[" not in news.get(name, "")):
                    self.aliases.add(name)


def _ancestors(name: str, headers: dict[str, list[ClassHeader]]) -> set[str]:
    found = {name}
    queue = [name]
    while queue:
        for header in headers.get(queue.pop(), ()):
            queue += set(header.bases) - found
            found.update(header.bases)
    return found


def _text_of(corpus: Corpus, path: str) -> str:
    return str(corpus.view(path), "utf-8", "replace")


def _dropped_bases(rebased: set[str], old: Corpus, new: Corpus) -> Iterator[tuple[str, str]]:
    olds: dict[str, list[ClassHeader]] = defaultdict(list)
    news: dict[str, list[ClassHeader]] = defaultdict(list)
    for by_name, corpus in ((olds, old), (news, new)):
        for header in corpus.classes:
            by_name[header.name].append(header)
    dropped = {base for name in rebased for base in _ancestors(name, olds) - _ancestors(name, news)}
    for base in dropped:
        for header in olds.get(base, ()):
            yield base, _split(_text_of(old, header.path)).get(base, "")


def _declared_with(aliases: set[str], corpus: Corpus, text: bytes) -> Iterator[tuple[str, str]]:
    """Each owner and name whose declaration uses one of the aliases. `text` is the corpus's."""
    for alias in aliases:
        for match in re.finditer(rf"{alias}\b".encode(), text):
            line_start = text.rfind(b"\n", 0, match.start()) + 1
            if declared := _DECLARED.match(text, line_start):
                is_indented = text.startswith(b" ", line_start)
                owner = corpus.class_above(match.start()) if is_indented else ""
                yield owner, declared[declared.lastindex or 0].decode()


def compare(old: Corpus, new: Corpus, paths: Iterable[str]) -> ChangedNames:
    """`paths` are the files that differ."""
    comparison = _Comparison({header.name for header in new.classes})
    left: list[tuple[str, str]] = []
    arrived: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        olds = _split(_text_of(old, path))
        news = _split(_text_of(new, path))
        for owner, text in olds.items():
            if owner not in news:
                left.append((owner, text))
            elif text != news[owner] and text.strip():
                comparison.parts(owner, text, news[owner])
        for owner in news.keys() - olds.keys():
            arrived[owner].append(news[owner])
    names = comparison.names
    for owner, text in left:
        for moved in arrived.get(owner, ()):
            comparison.parts(owner, text, moved)
        if owner not in arrived:
            comparison.gone(owner, text)
            names.retyped.add(owner)  # The name may live on as a function or an alias.
    for base, text in _dropped_bases(comparison.rebased, old, new):
        comparison.gone(base, text)
    old_text = old.text
    for owner, name in _declared_with(comparison.aliases, old, old_text):
        comparison.note(names.retyped, owner, name)

    hierarchy = old.hierarchy
    names.called = hierarchy.with_subclasses(names.called)
    names.objects = hierarchy.with_subclasses(names.objects - {""})
    handles = Handles(old_text)
    names.owners = {word: owners for word, owners in names.owners.items() if handles.is_common(word)}
    for owner in {owner for owners in names.owners.values() for owner in owners} - {""}:
        names.families[owner] = hierarchy.with_subclasses({owner})
        names.handles[owner] = handles.of(names.families[owner])
    return names
