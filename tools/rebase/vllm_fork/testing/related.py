"""Which of upstream's test files bear on the files that a fork touches."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from vllm_fork.code import lexer
from vllm_fork.git.objects import Tree, to_text
from vllm_fork.testing.topics import is_test_file

# Patterns, not `ast`: this Python may be older than the one that the tests are written for.
_DOTTED = re.compile(r"\bvllm(?:\.\w+)+")
_FROM_IMPORT = re.compile(r"\bfrom[ \t]+(vllm[\w.]*)[ \t]+import[ \t]+(\([^)]*\)|(?:\\\n|.)*)")
_TOP_IMPORT = re.compile(r"^(?:from|import)[ \t]+(\w[\w.]*)", re.MULTILINE)
_ASSIGNED = re.compile(r"(\w+) *[:=]")
# Names this common say nothing unless the folder agrees too.
_MAX_NAMESAKES = 1
_MIN_IMPORTERS = 4


@dataclass(frozen=True)
class Related:
    files: list[str]  # Closest first, so that a time limit costs the least telling ones.
    untested: list[str]  # Touched files of vllm/ that no test was found for.


def _text(tree: Tree, path: str) -> str:
    return to_text(tree.read(path) or b"").replace("\r\n", "\n")


def _mentions(text: str) -> set[str]:
    """Each dotted name that the text imports or patches, and the modules on the way to it."""
    names = set(_DOTTED.findall(text))
    for module, imported in _FROM_IMPORT.findall(lexer.without_comments(text)):
        names.update(f"{module}.{name}" for name in re.findall(r"(?:^|[(,])[\s\\]*(\w+)", imported))
    return {name.rsplit(".", cut)[0] for name in names for cut in range(name.count("."))}


def _names_for(stock: Tree, path: str) -> set[str]:
    """The module's own name, and what the packages above it may export of it."""
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    defined = set()
    for line in lexer.masked(_text(stock, path)).split("\n"):
        if definition := lexer.DEFINITION.match(line):
            defined.add(definition[2])
        elif assignment := _ASSIGNED.match(line):
            defined.add(assignment[1])
    packages = [".".join(parts[:n]) for n in range(1, len(parts))]
    return {".".join(parts), *(f"{package}.{name}" for package in packages for name in defined)}


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path.removesuffix("/__init__.py")))[0]


def _is_named_after(test: str, path: str, is_common: bool) -> bool:
    if f"_{_stem(path)}_" not in f"_{_stem(test)}_":
        return False
    folder = posixpath.basename(posixpath.dirname(path))
    return not is_common or folder in test.split("/")


def common_imports(stock: Tree) -> list[str]:
    """What is worth importing once for all test files: the top conftest, and what several files import."""
    importers: Counter[str] = Counter()
    for path in filter(is_test_file, stock.files("tests")):
        importers.update(set(_TOP_IMPORT.findall(_text(stock, path))))
    common = [module for module, files in importers.items() if files >= _MIN_IMPORTERS]
    # Importing a helper may set variables or patch vLLM for its own tests, so only its imports are taken.
    helpers = [f"{module.replace('.', '/')}.py" for module in common if _is_in_tests(module)]
    for helper in helpers:
        common += _TOP_IMPORT.findall(_text(stock, helper))
    return ["tests.conftest", *sorted({module for module in common if not _is_in_tests(module)})]


def _is_in_tests(module: str) -> bool:
    return module.partition(".")[0] == "tests"


def related_tests(stock: Tree, touched: Iterable[str]) -> Related:
    texts = {path: _text(stock, path) for path in stock.files("tests") if is_test_file(path)}
    mentions = {path: _mentions(text) for path, text in texts.items()}
    stems = [_stem(path) for path in stock.files("vllm")]
    distance: dict[str, tuple[int, int]] = {}
    untested = []
    for path in sorted(touched):
        if not stock.get(path):
            continue
        if path in texts:
            distance[path] = (0, 0)
            continue
        named = []
        beside = []
        if path.startswith("vllm/") and path.endswith(".py"):
            is_common = stems.count(_stem(path)) > _MAX_NAMESAKES or "_" not in _stem(path)
            named = [test for test in texts if _is_named_after(test, path, is_common)]
            names = _names_for(stock, path)
            using = [test for test in texts if not names.isdisjoint(mentions[test])]
            mirror = posixpath.dirname(f"tests/{path.removeprefix('vllm/')}")
            beside = [test for test in texts if posixpath.dirname(test) == mirror != "tests"]
        elif path.startswith("tests/") and path.endswith(".py"):  # A conftest or a helper.
            using = [test for test in texts if test.startswith(f"{posixpath.dirname(path)}/")]
        else:
            using = [test for test, text in texts.items() if posixpath.basename(path) in text]
        # A module that half the suite imports says little about any one file.
        for tests, rank in ((named, (0, 0)), (using, (len(using), 0)), (beside, (len(beside), 1))):
            for test in tests:
                distance[test] = min(distance.get(test, rank), rank)
        if path.startswith("vllm/") and not (named or using or beside):
            untested.append(path)
    return Related(sorted(distance, key=lambda test: (distance[test], test)), untested)
