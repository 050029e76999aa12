"""Which language a file is in, and its structure."""

import functools
import posixpath
import re

from vllm_fork.code import line_formats
from vllm_fork.code.structure import Structure

_BY_PATH = {
    "python": r".*\.pyi?",
    "c++": r".*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|hip|inl)",
    "rust": r".*\.rs",
    "shell": r".*\.(sh|bash)",
    "yaml": r".*\.(ya?ml|json)",
    "toml": r".*\.toml|(.*/)?(Cargo|uv)\.lock",
    "cmake": r".*\.cmake|(.*/)?CMakeLists\.txt",
    "jinja": r".*\.(jinja2?|j2)",
    "plain": r".*\.(md|rst|patch|diff)",
    "dockerfile": r"(.*/)?(Docker|Container)file[^/]*|.*\.[Dd]ockerfile",
    "requirements": r".*(requirements|constraints).*\.(txt|in)",
}
_LINE_FORMATS = {
    "cmake": line_formats.cmake,
    "jinja": line_formats.jinja,
    "dockerfile": line_formats.dockerfile,
    "requirements": line_formats.requirements,
    "plain": line_formats.plain,
    "indented": line_formats.indented,
}


def language_of(path: str, text: str = "") -> str:
    """A file of an unknown kind is read by its indentation."""
    for language, pattern in _BY_PATH.items():
        if re.fullmatch(pattern, path):
            return language
    if not posixpath.splitext(path)[1] and re.match(r"#!.*\b(ba)?sh\b", text):
        return "shell"
    return "indented"


@functools.lru_cache(maxsize=128)
def structure_of(language: str, text: str) -> Structure:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    if language in _LINE_FORMATS:
        return _LINE_FORMATS[language](text)
    from vllm_fork.code import grammars

    return grammars.parse(language, text)
