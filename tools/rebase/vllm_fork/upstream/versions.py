"""Release tags and their order, as PEP 440 defines them."""

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.version import Version

# PEP 440 allows ten digits in a row, but that is a commit id. An epoch (1!2.0) cannot be part of a tag.
_NO_TAG = re.compile(r"^[^+]*\d{10}|!|.{200}")


@functools.cache
def order_of(tag: str) -> "Version | None":
    """A sort key, or None if the tag is no version. v1.2 and v1.2.0 are equal."""
    # Not at the top, so that `accept` loads on a host without libraries.
    from packaging.version import InvalidVersion, Version

    if _NO_TAG.search(tag.strip()):
        return None
    try:
        return Version(tag)
    except InvalidVersion:
        return None


def tag_of(text: str) -> str | None:
    """The tag for a version as people write it, or None if it is no version."""
    version = order_of(text)
    return f"v{version}" if version else None


def is_final(tag: str) -> bool:
    version = order_of(tag)
    return version is not None and not version.is_prerelease


def in_order(tags: Iterable[str]) -> list[str]:
    """The tags that are versions, oldest first."""
    keyed = [(order, tag) for tag in set(tags) if (order := order_of(tag))]
    return [tag for _, tag in sorted(keyed)]


def nearest(tag: str, known: Iterable[str], each_side: int = 3) -> list[str]:
    """The known tags around `tag`, or the newest ones if it is no version."""
    ordered = in_order([tag, *known])
    if tag not in ordered:
        return ordered[-2 * each_side :]
    at = ordered.index(tag)
    return ordered[max(at - each_side, 0) : at] + ordered[at + 1 : at + 1 + each_side]
