"""Whether a call of upstream's, which could land in a replacement by its types, is unlikely ever to."""

import ast
import re

from vllm_fork.drift.callers import Site
from vllm_fork.drift.index.declarations import CALLED_AS_OBJECT
from vllm_fork.drift.model import classes
from vllm_fork.drift.model.scopes import Class
from vllm_fork.drift.move import Move
from vllm_fork.drift.reachability import is_reached
from vllm_fork.drift.replacements import Replacement
from vllm_fork.drift.syntax.nodes import is_name, last_name

_IMPORTS = re.compile(r"\bimport (?:\([^)]*\)|.*)")
_PLATFORM = re.compile(r"(?<![a-z])(rocm|amd|aiter|xpu|tpu|cpu)(?![a-z])")


def _is_for_another_platform(replacement: Replacement, site: Site) -> bool:
    """A caller in `amd/rocm.py` never meets the class of a plugin that says nothing of ROCm."""
    platforms = _PLATFORM.findall(site.caller.module.path)
    if not platforms or replacement.unit.move.is_fork or "offload" in site.caller.module.path:
        return False
    base = replacement.new.base
    ours = replacement.new.function.module
    about = " ".join(
        [ours.path, base.module.path if base else "", *(name.lower() for name in ours.bindings.names)]
    )
    return not any(platform in about for platform in platforms)


def _is_in_replaced_method(replacement: Replacement, site: Site) -> bool:
    """Whether the plugin uses its own subclasses of the caller's class, and the method runs on none."""
    move = replacement.unit.move
    owner = site.caller.owner
    if move.is_fork or not owner or is_on_self(site):
        return False
    heirs = [cls for cls in move.downstream_classes_near(owner.name) if owner in classes.mro(cls)]
    # Otherwise upstream's own class may be in use beside them.
    ours = replacement.new.holder.name
    is_used = "/models/" in owner.module.path or any(
        move.built_as(heir) or ours in heir.module.bindings.names for heir in heirs
    )
    return bool(heirs) and is_used and not any(is_reached(move, heir, site.caller) for heir in heirs)


def _is_out_of_reach(replacement: Replacement, site: Site) -> bool:
    """Whether the caller is in a model's layer that nothing makes use this class."""
    move = replacement.unit.move
    layer = site.caller.owner
    ours = replacement.new.function.owner
    if move.is_fork or not layer or not ours or "/models/" not in layer.module.path or is_on_self(site):
        return False
    # A model builds its layers by name, so only a patch or a registration can put a subclass there.
    base = replacement.new.base
    is_built_there = bool(base and base.owner and f"= {base.owner.name}(" in layer.text)
    mentions = sum(module.source.text.count(ours.name) for module in move.downstream_with(ours.name))
    return is_built_there and mentions == 1 and not ours.node.decorator_list


def _is_for_its_own_part(replacement: Replacement, site: Site) -> bool:
    """Whether the caller's class builds the receiver by name, and nothing can put another there."""
    move = replacement.unit.move
    builder = site.caller.owner
    ours = replacement.new.holder
    part = site.callee.value if isinstance(site.callee, ast.Attribute) else None
    if replacement.name in CALLED_AS_OBJECT and last_name(site.callee) != replacement.name:
        part = site.callee
    if replacement.kind != "override" or move.is_fork or not builder or not isinstance(ours, Class):
        return False
    if not isinstance(part, ast.Attribute) or not is_name(part.value, "self") or move.stand_in(ours):
        return False
    if not re.search(rf"self\.{part.attr} = [A-Z]\w+\(", builder.text) or ours.node.decorator_list:
        return False
    if any(base.name in move.patched for base in classes.mro(ours)):
        return False
    return not move.downstream_with(builder.name) and not _is_handed_out(move, ours)


def _is_handed_out(move: Move, cls: Class) -> bool:
    """False if downstream code only ever calls the class, so that upstream cannot come by it."""
    uses = re.compile(rf"(?<!class )(?<!\w){cls.name}\b(\(?)")
    found = []
    for module in move.downstream_with(cls.name):
        code = _IMPORTS.sub("", module.source.text)
        found += uses.findall(code)
    return not found or not all(found) or bool(cls.node.decorator_list)


def _is_never_built_by_upstream(replacement: Replacement) -> bool:
    move = replacement.unit.move
    cls = replacement.new.holder
    if replacement.name != "__init__" or replacement.kind != "override" or not isinstance(cls, Class):
        return False
    return not move.is_fork and not move.stand_in(cls) and not _is_handed_out(move, cls)


def _is_for_another_family(replacement: Replacement, site: Site) -> bool:
    """Under an abstract `(*args, **kwargs)`, subclasses choose their own parameters. Some need none."""
    base = replacement.new.base
    contract = replacement.new.contract
    if not base or not contract or not base.decorated("abstractmethod"):
        return False
    passes_nothing_more = len(site.arguments.positional) + len(site.arguments.keywords) <= len(
        contract.parameters
    )
    return contract.more_positions and contract.more_keywords and passes_nothing_more


def is_unlikely(replacement: Replacement, site: Site) -> bool:
    return (
        _is_for_another_platform(replacement, site)
        or _is_in_replaced_method(replacement, site)
        or _is_out_of_reach(replacement, site)
        or _is_for_its_own_part(replacement, site)
        or _is_for_another_family(replacement, site)
        or _is_never_built_by_upstream(replacement)
    )


def is_on_self(site: Site) -> bool:
    return isinstance(site.callee, ast.Attribute) and is_name(site.callee.value, "self", "cls")
