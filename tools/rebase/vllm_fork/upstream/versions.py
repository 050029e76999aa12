"""Release tags and their order: the part of PEP 440 that is needed before `packaging` can be had."""

import re
from collections.abc import Iterable

Order = tuple[tuple[int, ...], tuple[int, int], int, tuple[int, int], str]

_VERSION = re.compile(
    r"v?(?P<release>\d{1,9}(\.\d{1,9}){0,7})"
    r"([-_.]?(?P<stage>alpha|beta|preview|pre|rc|a|b|c)[-_.]?(?P<pre>\d{0,9}))?"
    r"([-_.]?post[-_.]?(?P<post>\d{0,9}))?"
    r"([-_.]?dev[-_.]?(?P<dev>\d{0,9}))?"
    r"(\+(?P<local>[a-z0-9]{1,40}([-_.][a-z0-9]{1,40}){0,3}))?",
    re.ASCII,
)
_STAGES = ("a", "b", "rc")
_FINAL = (len(_STAGES), 0)
_NO_DEV = (1, 0)


def _stage(word: str) -> str:
    return word[0] if word[0] in "ab" else "rc"


def tag_of(text: str) -> str | None:
    """The tag for a version as people write it, or None if it is no version."""
    if not (match := _VERSION.fullmatch(text.strip().lower())):
        return None
    tag = "v" + ".".join(str(int(number)) for number in match["release"].split("."))
    if match["stage"]:
        tag += f"{_stage(match['stage'])}{int(match['pre'] or 0)}"
    for part in ("post", "dev"):
        if match[part] is not None:
            tag += f".{part}{int(match[part] or 0)}"
    return tag + (f"+{match['local']}" if match["local"] else "")


def order_of(tag: str) -> Order | None:
    """A sort key, or None if the tag is no version. v1.2 and v1.2.0 are equal."""
    if not (match := _VERSION.fullmatch(tag.strip().lower())):
        return None
    release = [int(number) for number in match["release"].split(".")]
    while release and not release[-1]:
        release.pop()
    post = -1 if match["post"] is None else int(match["post"] or 0)
    dev = _NO_DEV if match["dev"] is None else (0, int(match["dev"] or 0))
    if match["stage"]:
        stage = _STAGES.index(_stage(match["stage"])), int(match["pre"] or 0)
    else:
        stage = (-1, 0) if dev != _NO_DEV and post < 0 else _FINAL
    return tuple(release), stage, post, dev, match["local"] or ""


def is_final(tag: str) -> bool:
    order = order_of(tag)
    return order is not None and order[1] == _FINAL and order[3] == _NO_DEV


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
