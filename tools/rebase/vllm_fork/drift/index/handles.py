"""The names through which code can get hold of an instance of a class.

That some class lost `device` says nothing about a function that reads `tensor.device`. A common word only
counts in a function that also names the class, or a variable, field or function that is declared with it.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

# Each starts with a literal, or fails at once on most lines. Together they read a release in half a second.
_ATTRIBUTE = re.compile(rb"self\.(\w+)(?: = (?:\(\n *)?([\w.]+)|: ([^=\n]+))")
_FIELD_OR_PARAMETER = re.compile(rb"\n     {0,4}([A-Za-z_]\w*): ([^=\n]+)")
_GLOBAL = re.compile(rb"\n(\w+)(?:: | = )([A-Z]\w+)")
_FUNCTION = re.compile(rb"def (\w+)\(")
_RETURNS = re.compile(rb"\) -> ([^:\n]+):")
_TYPE = re.compile(rb"(?<![\w])_?[A-Z]\w+")
_NOT_UPSTREAMS = re.compile(rb"torch\.\w+|None|Any|Callable|Iterable|Sequence|Mapping")
_MIN_COMMON = 8  # Declarations of one name.
_MAX_HEADER = 4000


class Handles:
    def __init__(self, text: bytes | memoryview) -> None:
        self._counts = Counter(_FUNCTION.findall(text))
        self._by_type: dict[str, set[str]] = defaultdict(set)
        self._copies: dict[str, set[str]] = defaultdict(set)  # `self.b = x.a` makes b hold what a holds.
        names_by_annotation = defaultdict(set)
        for (name, value, annotation), count in Counter(_ATTRIBUTE.findall(text)).items():
            self._counts[name] += count
            source = value.rpartition(b".")[2]
            if source.islower():
                self._copies[source.decode()].add(name.decode())
            else:
                names_by_annotation[value or annotation].add(name)
        for name, annotation in {*_FIELD_OR_PARAMETER.findall(text), *_GLOBAL.findall(text)}:
            names_by_annotation[annotation].add(name)
        is_upstreams = functools.cache(lambda annotation: not _NOT_UPSTREAMS.sub(b"x", annotation).islower())
        for match in _RETURNS.finditer(text):
            if is_upstreams(match[1]):
                header = bytes(text[max(match.start() - _MAX_HEADER, 0) : match.start()])
                names_by_annotation[match[1]].add(header.rpartition(b"def ")[2].partition(b"(")[0])
        for annotation, names in names_by_annotation.items():
            if is_upstreams(annotation):
                for word in _TYPE.findall(annotation):
                    self._by_type[word.decode()].update(name.decode(errors="replace") for name in names)

    def is_common(self, word: str) -> bool:
        is_plain = word.islower() and "_" not in word.strip("_")
        return is_plain or self._counts[word.encode()] >= _MIN_COMMON

    def of(self, classes: Iterable[str], known: Iterable[str] = ()) -> set[str]:
        """`known` are handles that were found in other code."""
        found = {*classes, *known}
        for name in classes:
            found |= self._by_type.get(name, set())
        for name in list(found):
            found |= self._copies.get(name, set())
        return found
