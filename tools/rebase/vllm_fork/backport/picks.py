"""What the user asked for: files, folders, or symbols in a file."""

from difflib import get_close_matches

from vllm_fork.code.changes import Location
from vllm_fork.code.namespace import file_of
from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Tree, is_safe_path
from vllm_fork.series.imports import PACKAGE


def _exists(tree: Tree, path: str) -> bool:
    return bool(tree.get(path) or tree.store.folder(tree.below(path).oid))


def _path_in(trees: tuple[Tree, Tree], typed: str, source: str) -> str:
    """As in the repository, under engine/, inside the package, or as a module's name."""
    path = typed.strip().removeprefix("./").rstrip("/")
    spellings = [path, path.removeprefix("engine/"), f"{PACKAGE}/{path}", file_of(trees[0], path) or path]
    for spelling in filter(is_safe_path, spellings):
        if any(_exists(tree, spelling) for tree in trees):
            return spelling
    files = list(trees[0].files())
    near = [file for file in files if file.endswith(f"/{path.rpartition('/')[2]}")][:3]
    near = near or get_close_matches(path, [file for file in files if file[-3:] == path[-3:]], 3, 0.8)
    hint = f"Did you mean {' or '.join(near)}?" if near else "Give a path from the top of upstream's tree."
    raise BadInput(f"{source} has no file {typed!r}.", hint)


def picks_from(words: list[str], later: Tree, release: Tree, source: str) -> list[Location]:
    picks = []
    for word in words:
        typed, separator, symbol = word.partition("::")
        symbol = symbol.replace("::", ".")
        if separator and not all(part.isidentifier() for part in symbol.split(".")):
            raise BadInput(f"{word!r} names no symbol.", "Write PATH::function or PATH::Class.method.")
        picks.append(Location(_path_in((later, release), typed, source), symbol))
    return list(dict.fromkeys(picks))


def is_under(path: str, picked: str) -> bool:
    return f"{path}/".startswith(f"{picked}/")
