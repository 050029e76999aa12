"""Whether a positional slot whose parameter has another name also has another meaning."""

import re

from vllm_fork.drift.model.fit import misfits
from vllm_fork.drift.model.scopes import Function
from vllm_fork.drift.model.signatures import Parameter, Signature
from vllm_fork.drift.model.values import present


def _words(name: str) -> set[str]:
    return {word.rstrip("s") for word in name.lower().split("_")} - {"", "num", "is", "ha", "use"}


def same_name(one: str, other: str) -> bool:
    return one.strip("_").lower() == other.strip("_").lower()


def _uses(parameter: Parameter) -> set[str]:
    """The lines of the body that use it, with a placeholder for its name."""
    function = parameter.scope
    if not isinstance(function, Function):
        return set()
    word = re.compile(rf"\b{parameter.name}\b")
    others = re.compile(rf"\b({'|'.join(arg.arg for arg in function.node.args.args)})\b")
    lines = function.text.split("\n")[function.body[0].lineno - function.first_line :]
    return {others.sub("_", word.sub("?", line.strip())) for line in lines if word.search(line)}


def is_displaced(before: Parameter, after: Parameter, old: Signature, new: Signature) -> bool:
    """One of the two has another place in the other release, or their types have nothing in common."""
    shifted = any(p.name == before.name for p in new.parameters) or any(
        p.name == after.name for p in old.parameters
    )
    return before.name != after.name and (shifted or misfits(present(before.type), after.type))


def is_redefined(before: Parameter, after: Parameter) -> bool:
    """Neither the name nor any use of it carries over, as one would in a plain renaming."""
    says_nothing = min(len(before.name), len(after.name)) == 1  # `x` is whatever the other name says.
    if says_nothing or _words(before.name) & _words(after.name):
        return False
    olds = _uses(before)
    news = _uses(after)
    return bool(olds and news and not olds & news)
