"""An override or a monkey-patch that cannot take what upstream now passes.

It is judged by upstream's call sites, and not by the signature of what it replaces: a new optional
parameter that nobody passes is harmless, and an old one that a caller starts to pass is not. The call
raises TypeError, or fills a parameter with something else. Take the new parameters, or `*args, **kwargs`.
"""

import ast
from collections.abc import Iterator

from vllm_fork.drift.callers import Site, sites_of
from vllm_fork.drift.model.arguments import Mismatch, bind, explain
from vllm_fork.drift.model.scopes import Class
from vllm_fork.drift.model.signatures import Signature, forms
from vllm_fork.drift.move import Hit, Severity
from vllm_fork.drift.replacements import Replacement, Seat
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.slots import is_displaced, is_redefined, same_name
from vllm_fork.drift.syntax.nodes import is_name


def _covers(ours: Signature, theirs: Signature) -> bool:
    """Whether every call that fits `theirs` fits `ours` too."""
    if theirs.more_keywords > ours.more_keywords or theirs.more_positions > ours.more_positions:
        return False
    if not all(a.name == b.name for a, b in zip(ours.positional, theirs.positional, strict=False)):
        return False
    required = {parameter.name for parameter in theirs.parameters if parameter.required}
    return (
        (ours.more_positions or len(ours.positional) >= len(theirs.positional))
        and (ours.more_keywords or all(ours.named(p.name) for p in theirs.parameters if p.by_keyword))
        and all(parameter.name in required for parameter in ours.parameters if parameter.required)
    )


def _outcomes(replacement: Replacement, seat: Seat) -> list[tuple[Site, list[Mismatch]]]:
    return [
        (s, bind(seat.signature, s.arguments, forwards=0).mismatches) for s in sites_of(replacement, seat)
    ]


def _is_news(site: Site, mismatches: list[Mismatch], earlier: list[tuple[Site, list[Mismatch]]]) -> bool:
    """False if the call failed in the old release too."""
    same_caller = [failed for other, failed in earlier if other.caller.qualname == site.caller.qualname]
    before = {mismatch for failed in same_caller or [failed for _, failed in earlier] for mismatch in failed}
    # A class whose calls never fitted is evidently not the one that uses this object.
    strangers = {other.caller.parent.symbol for other, failed in earlier if failed and not _is_on_self(other)}
    stranger = site.caller.owner and site.caller.parent.symbol in strangers and not _is_on_self(site)
    return not before.issuperset(mismatches) and not stranger


def _is_on_self(site: Site) -> bool:
    return isinstance(site.callee, ast.Attribute) and is_name(site.callee.value, "self", "cls")


def _has_no_new_caller(replacement: Replacement) -> bool:
    """A quick answer for most: the method is as it was, and no changed code names it."""
    if not replacement.is_of_unchanged_text:
        return False
    if replacement.name == "__init__":
        holder = replacement.new.holder
        is_override = replacement.kind == "override"
        return is_override and isinstance(holder, Class) and not replacement.unit.move.built_as(holder)
    return not replacement.unit.move.delta.added.paths_with(replacement.name)


def check(replacement: Replacement) -> Iterator[Hit]:
    if _has_no_new_caller(replacement):
        return
    old, new, ours = replacement.old.contract, replacement.new.contract, replacement.new.signature
    if not new or replacement.new.function.is_property or _covers(ours, new):
        return

    def hit(message: str, severity: Severity = "error") -> Hit:
        shown: tuple[str | None, str] = forms(old, new) if old else (None, str(new))
        fix = f"take the parameters of {new.name}" if old else f"rename it: {new.name} is new"
        return Hit(replacement.unit, replacement.node, replacement.symbol, message, *shown, fix, severity)

    who = replacement.new.function.qualname
    failures = [(site, failed) for site, failed in _outcomes(replacement, replacement.new) if failed]
    earlier = _outcomes(replacement, replacement.old) if failures else []
    for site, mismatches in failures:
        # Where no earlier call was found, a parameter that every call had to pass speaks for them.
        always_passed = (
            old.named(m.name) for m in mismatches if old and not earlier and m.kind == "unexpected"
        )
        if not any(p and p.required for p in always_passed) and _is_news(site, mismatches, earlier):
            yield hit(f"{who} {explain(mismatches, ours, site.arguments)} when {site} calls it.")
            return
    if not old or str(old) == str(new):
        return
    for number, (mine, was, now) in enumerate(
        zip(ours.positional, old.positional, new.positional, strict=False), 1
    ):
        stale = not same_name(mine.name, now.name) and not same_name(was.name, now.name)
        if stale and (is_displaced(was, now, old, new) or is_redefined(was, now)):
            sites = (
                s for s in sites_of(replacement, replacement.new) if len(s.arguments.positional) >= number
            )
            if caller := next(sites, None):
                yield hit(
                    f"{who} takes argument {number} as {mine.name}, and {caller} now passes {now.name} there."
                )
                return
    unmet = [
        p.name for p in new.parameters if p.required and not old.named(p.name) and not ours.named(p.name)
    ]
    longer = len(new.positional) > len(ours.positional) and not ours.more_positions
    if unmet and longer and replacement.name != "__init__" and not failures:
        yield hit(f"{who} does not take {', '.join(unmet)}, which {new.name} now requires.", "warning")


RULE = Rule("override-signature", __doc__, replacement=check)
