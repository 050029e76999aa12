"""The name, subject and trailers that an imported change gets where it brings none."""

import re
from collections.abc import Sequence
from pathlib import Path

from vllm_fork.errors import BadInput
from vllm_fork.git.objects import Tree
from vllm_fork.intake.mail import MailPatch
from vllm_fork.series.topic import is_name, name_from, trailer_values, with_trailer

_MAX_SUBJECT_LENGTH = 72
_MAX_NAME_LENGTH = 40
_POSITION = re.compile(r"^\d+[-_. ]+(?=.)")
# A release of vLLM, and not a model's version or size, as in glm-4.5 or qwen3-0.6b.
_RELEASE = re.compile(
    r"(^|[-_. ])(vllm[-_ ]?)?v?(0[._]\d+([._]\d+)?|\d+\.\d+\.\d+)(rc\d+|\.post\d+|\.dev\d+)?(?=$|[-_ +])"
)
_PULL_REQUEST = re.compile(r"\s*\(#\d+\)")
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)[.!?](\s|$)")
_TRAILER = re.compile(r"([A-Za-z][\w-]*)\s*[:=]\s*(\S.*)")
_TEST_FILE = re.compile(r"tests/([\w.-]+/)*test_\w+\.py")
_SET_BY_THE_TOOL = ("topic", "cut-against")


def stable_stem(stem: str) -> str:
    """A file's name without its place in the series and its release, which change at each pin."""
    without_release = _RELEASE.sub("", stem).strip("-_. ")
    return _POSITION.sub("", without_release or stem)


def _name_from_subject(subject: str) -> str:
    name = name_from(_PULL_REQUEST.sub("", subject))
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return name[: _MAX_NAME_LENGTH + 1].rpartition("-")[0] or name[:_MAX_NAME_LENGTH]


def _with_short_subject(prose: str, stem: str) -> str:
    """Git takes the whole first paragraph for the subject, however long it is."""
    from_name = re.sub("[-_]+", " ", stem).capitalize()
    if not prose:
        return from_name
    paragraph = re.split(r"\n\s*\n", prose)[0]
    if "\n" not in paragraph and len(paragraph) <= _MAX_SUBJECT_LENGTH:
        return prose
    sentence = _SENTENCE_END.split(" ".join(paragraph.split()))[0]
    first_line = paragraph.partition("\n")[0].strip()
    for subject in (sentence, first_line if _is_heading(paragraph) else ""):
        if 0 < len(subject) <= _MAX_SUBJECT_LENGTH:
            return f"{subject}\n\n{prose}"
    return f"{from_name}\n\n{prose}"


def _is_heading(paragraph: str) -> bool:
    """Whether the second line starts something new, and does not go on with the first."""
    second_line = paragraph.partition("\n")[2].lstrip()
    return not second_line[:1].islower()


def message_of(mail: MailPatch, file: Path) -> str:
    """With a `Topic:` trailer. A mail is known by its subject, and a plain diff by its file's name."""
    stem = stable_stem(file.stem)
    if mail.has_subject and mail.message:
        message = mail.message
        name = _name_from_subject(message.partition("\n")[0])
    else:
        message = _with_short_subject(mail.message, stem)
        name = name_from(stem)
    if given := trailer_values(message, "Topic"):
        name = given[0] if is_name(given[0]) else name_from(given[0])
    return with_trailer(message, "Topic", name)


def parse_trailers(texts: Sequence[str]) -> dict[str, str]:
    trailers = {}
    for text in texts:
        match = _TRAILER.fullmatch(text.strip())
        if not match or match[1].lower() in _SET_BY_THE_TOOL:
            raise BadInput(
                f"{text!r} is not a trailer that every topic could have.",
                "Write it as --trailer 'Upstream-Status: Pending'.",
            )
        trailers[match[1]] = match[2]
    return trailers


def with_default_trailers(message: str, chosen: dict[str, str], before: Tree, after: Tree) -> str:
    """The message's own trailers come first, then the user's, then what `check` needs."""
    added = [path for path, old, new in before.changes_to(after) if new and not old]
    tests = ", ".join(filter(_TEST_FILE.fullmatch, added))
    defaults = {"Upstream-Status": "Pending", "Test": tests or "none [imported without a test]"}
    for key, value in [*chosen.items(), *defaults.items()]:
        if not trailer_values(message, key):
            message = with_trailer(message, key, value)
    return message
