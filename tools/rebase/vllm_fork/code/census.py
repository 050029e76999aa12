"""Which files of a tree define each name, and which defined names nothing else mentions."""

import functools
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from vllm_fork.code import lexer
from vllm_fork.code.outline import is_python
from vllm_fork.git.objects import Tree, to_bytes, to_text
from vllm_fork.system.cache import cache_dir, read_memo, write_memo

_CACHE = "census-3"
_DEFINITION = re.compile(rb"\n[ \t]*(?:async def|def|class) +([A-Za-z0-9_]+)")
_PLAIN_IMPORT = re.compile(rb"\nfrom [\w.]+ import (?:\([^)]*\)|(?![^\n]* as )[^\n]*)")


@dataclass(frozen=True)
class Census:
    definers: dict[str, list[str]]  # A file is listed once for each definition.
    unused: frozenset[str]

    @functools.cached_property
    def files_with_unused(self) -> frozenset[str]:
        return frozenset(path for name in self.unused for path in self.definers[name])


def _take(tree: Tree, folder: str) -> Census:
    definers: dict[str, list[str]] = {}
    mentions: Counter[bytes] = Counter()
    for path in filter(is_python, tree.files(folder)):
        data = b"\n" + (tree.read(path) or b"")
        for name in _DEFINITION.findall(data):
            definers.setdefault(name.decode(), []).append(path)
        code = to_bytes(lexer.without_comments(to_text(data)))
        mentions.update(lexer.words(_PLAIN_IMPORT.sub(b"", code)))
    unused = frozenset(name for name, paths in definers.items() if mentions[name.encode()] <= len(paths))
    return Census(definers, unused)


def census_of(tree: Tree, folder: str) -> Census:
    """Of one top-level folder, or of the whole tree for "". Cached by the folder's content."""
    entry = tree.store.folder(tree.oid).get(folder)
    if folder and entry is None:
        return Census({}, frozenset())
    file = cache_dir(
        _CACHE, f"{entry.oid if entry else tree.oid}-{folder.encode(errors='replace').hex()[:64]}"
    )
    if known := read_memo(file, _decode):
        return known
    census = _take(tree, folder)
    write_memo(file, [census.definers, sorted(census.unused)])
    return census


def _decode(stored: Any) -> Census:
    definers, unused = stored
    return Census(definers, frozenset(unused))
