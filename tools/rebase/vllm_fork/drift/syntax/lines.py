"""A word's lines. A pattern that starts with no literal is slow on whole files, and quick on these."""

from collections.abc import Iterator


def lines_with(text: str, word: str) -> Iterator[str]:
    end = 0
    while (at := text.find(word, end)) >= 0:
        end = text.find("\n", at + 1)
        if end < 0:
            end = len(text) + 1
        yield text[text.rfind("\n", 0, at) + 1 : end]
