"""What one downstream file means for another: subclasses, monkey-patches and stand-in classes.

They are kept by name and not as objects, so that a later scan can reuse those of files that it does not read.
"""

from typing import Literal, NamedTuple

LinkKind = Literal["subclass", "receiver", "class receiver", "named", "kept"]


class ScopeAddress(NamedTuple):
    """A class or a function."""

    path: str
    qualname: str
    upstream: bool


class ScopeLink(NamedTuple):
    """`target` is a subclass of `subject`, the class that it is patched onto, or one that it replaces."""

    kind: LinkKind
    subject: ScopeAddress
    target: ScopeAddress
    within: str = ""  # The one module in which a stand-in has the original's name. Empty for all of them.
