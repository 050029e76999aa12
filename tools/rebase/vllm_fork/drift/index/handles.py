"""The names through which code can get hold of an instance of a class.

That some class lost `device` says nothing about a function that reads `tensor.device`. A common word only
counts in a function that also names the class, or a variable, field or function that is declared with it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

# A declared name and what types it: an annotation, or the class or other name that it is set to.
_DECLARATION = re.compile(
    rb"\n *(?:self\.(\w+) = (?:\(\n *)?([\w.]+)|(?:self\.)?(\w+): ([^=\n]+)|(\w+) = ([A-Z]\w+)\()"
)
_FUNCTION = re.compile(rb"def (\w+)\(")
_RETURNS = re.compile(rb"\) -> ([^:\n]+):")
_WORD = re.compile(r"\w+")
_MIN_COMMON = 10  # Declarations of one name.
_MAX_HEADER = 4000


class Handles:
    def __init__(self, text: bytes | memoryview) -> None:
        pairs = Counter(_DECLARATION.findall(text))
        self._counts = Counter(_FUNCTION.findall(text))
        self._by_type: dict[str, set[str]] = defaultdict(set)
        self._copies: dict[str, set[str]] = defaultdict(set)  # `self.b = x.a` makes b hold what a holds.
        for (attribute, value, annotated, annotation, variable, built), count in pairs.items():
            name = attribute or annotated or variable
            self._counts[name] += count
            source = value.rpartition(b".")[2]
            if source.islower():
                self._copies[source.decode()].add(name.decode())
            elif not annotation.islower():
                self._declare(name, value or annotation or built)
        for match in _RETURNS.finditer(text):
            if not match[1].islower() and match[1] != b"None":
                header = bytes(text[max(match.start() - _MAX_HEADER, 0) : match.start()])
                self._declare(header.rpartition(b"def ")[2].partition(b"(")[0], match[1])

    def _declare(self, name: bytes, annotation: bytes) -> None:
        for word in _WORD.findall(annotation.decode(errors="replace")):
            self._by_type[word].add(name.decode(errors="replace"))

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
