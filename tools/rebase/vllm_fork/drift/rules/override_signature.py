"""An override or a monkey-patch that cannot take what upstream now passes.

It is judged by upstream's call sites, and not by the signature of what it replaces: a new optional
parameter that nobody passes is harmless, and an old one that a caller starts to pass is not. The call
raises TypeError, or fills a parameter with something else. Take the new parameters, or `*args, **kwargs`.
A method that overrides what is now a property counts too, and so does the reverse.
"""

from collections.abc import Iterator

from vllm_fork.drift.callers import Site, sites_of
from vllm_fork.drift.fixes import parameters
from vllm_fork.drift.likelihood import is_on_self, is_unlikely
from vllm_fork.drift.model.arguments import Arguments, Mismatch, bind, explain
from vllm_fork.drift.model.scopes import Class
from vllm_fork.drift.model.signatures import Signature, covers, forms
from vllm_fork.drift.move import Hit, Severity
from vllm_fork.drift.replacements import Replacement, Seat
from vllm_fork.drift.rules.rule import Rule
from vllm_fork.drift.slots import is_displaced, is_redefined, same_name
from vllm_fork.drift.syntax.nodes import last_name

_Outcomes = list[tuple[Site, list[Mismatch]]]


def _outcomes(replacement: Replacement, seat: Seat, only_failures: bool = False) -> _Outcomes:
    def mismatches(arguments: Arguments) -> list[Mismatch]:
        return bind(seat.signature, arguments, forwards=0).mismatches

    sites = sites_of(replacement, seat, mismatches if only_failures else None)
    return [(site, mismatches(site.arguments)) for site in sites]


def _is_news(site: Site, mismatches: list[Mismatch], earlier: _Outcomes) -> bool:
    """False if the call failed in the old release too."""
    same_caller = [failed for other, failed in earlier if other.caller.qualname == site.caller.qualname]
    before = {mismatch for failed in same_caller or [failed for _, failed in earlier] for mismatch in failed}
    # A class whose calls never fitted is evidently not the one that uses this object.
    strangers = {other.caller.parent.symbol for other, failed in earlier if failed and not is_on_self(other)}
    stranger = site.caller.owner and site.caller.parent.symbol in strangers and not is_on_self(site)
    return not before.issuperset(mismatches) and not stranger


def _has_no_new_caller(replacement: Replacement) -> bool:
    """A quick answer for most: the method is as it was, and no changed code names it."""
    # A fork has few overrides, and its port may never need upstream's changes indexed.
    if not replacement.is_of_unchanged_text or replacement.unit.move.is_fork:
        return False
    if replacement.name == "__init__":
        holder = replacement.new.holder
        is_override = replacement.kind == "override"
        return is_override and isinstance(holder, Class) and not replacement.unit.move.built_as(holder)
    return not replacement.unit.move.delta.added.paths_with(replacement.name)


def _hit(replacement: Replacement, message: str, severity: Severity = "error") -> Hit:
    old = replacement.old.contract
    new = replacement.new.contract
    assert new
    unit = replacement.unit
    if old is None:
        return Hit(
            unit,
            replacement.node,
            replacement.symbol,
            message,
            None,
            str(new),
            f"rename it: {new.name} is new",
            severity,
        )
    repair = None
    if replacement.kind == "override":
        repair = parameters.accepting(replacement.new.function, replacement.new.signature, old, new)
    fix = f"take the parameters of {new.name}"
    return Hit(
        unit, replacement.node, replacement.symbol, message, *forms(old, new), fix, severity, repair=repair
    )


def _requires_its_own(replacement: Replacement, mismatches: list[Mismatch]) -> bool:
    """Upstream could not pass such a parameter before either. So the plugin does, as with `partial`."""
    old = replacement.old.contract
    if old is None or any(each.kind != "missing" for each in mismatches):
        return False
    filled_by_position = {p.name for p in replacement.new.signature.positional[: len(old.positional)]}
    own = [
        each.name for each in mismatches if each.name not in filled_by_position and not old.named(each.name)
    ]
    if not old.more_positions and not old.more_keywords:
        return bool(own)
    # Under `(*args, **kwargs)` it could pass anything, but then its code would have the name.
    move = replacement.unit.move
    return not move.is_fork and any(not any(move.delta.corpora[0].paths_with(name)) for name in own)


def _failing_call(replacement: Replacement, failures: _Outcomes) -> Hit | None:
    old = replacement.old.contract
    # The old calls that worked only matter beside one that failed, and are many more to find.
    has_failed = bool(_outcomes(replacement, replacement.old, only_failures=True))
    earlier = _outcomes(replacement, replacement.old) if has_failed else []
    for site, mismatches in sorted(failures, key=lambda each: is_unlikely(replacement, each[0])):
        # Where no earlier call was found, a parameter that every call had to pass speaks for them.
        refused = (old.named(each.name) for each in mismatches if old and each.kind == "unexpected")
        was_required = any(parameter and parameter.required for parameter in refused)
        if was_required and not any(sites_of(replacement, replacement.old)):
            continue
        if _is_news(site, mismatches, earlier):
            why = explain(mismatches, replacement.new.signature, site.arguments)
            is_in_doubt = is_unlikely(replacement, site) or _requires_its_own(replacement, mismatches)
            severity: Severity = "warning" if is_in_doubt else "error"
            return _hit(
                replacement, f"{replacement.new.function.qualname} {why} when {site} calls it.", severity
            )
    return None


def _shifted_slot(replacement: Replacement, old: Signature, new: Signature) -> Hit | None:
    slots = zip(replacement.new.signature.positional, old.positional, new.positional, strict=False)
    for number, (mine, was, now) in enumerate(slots, 1):
        if same_name(mine.name, now.name) or same_name(was.name, now.name):
            continue
        if not is_displaced(was, now, old, new) and not is_redefined(was, now):
            continue
        sites = sites_of(replacement, replacement.new)
        filling = [site for site in sites if len(site.arguments.positional) >= number]
        if not filling:
            continue
        likely = next((site for site in filling if not is_unlikely(replacement, site)), None)
        site = likely or filling[0]
        severity: Severity = "error" if likely else "warning"
        taking = f"{replacement.new.function.qualname} takes argument {number} as {mine.name}"
        return _hit(replacement, f"{taking}, and {site} now passes {now.name} there.", severity)
    return None


def _unmet_parameters(replacement: Replacement, old: Signature, new: Signature) -> Hit | None:
    """No call was found, but any must pass them."""
    ours = replacement.new.signature
    unmet = [
        p.name for p in new.parameters if p.required and not old.named(p.name) and not ours.named(p.name)
    ]
    is_too_short = len(new.positional) > len(ours.positional) and not ours.more_positions
    if not unmet or not is_too_short or ours.more_keywords or replacement.name == "__init__":
        return None
    who = replacement.new.function.qualname
    return _hit(
        replacement, f"{who} does not take {', '.join(unmet)}, which {new.name} now requires.", "warning"
    )


def _occasional_keyword(replacement: Replacement) -> Hit | None:
    """A caller passes it in a dict, and only where some feature is on."""
    unmet = replacement.unmet_keywords
    if not unmet:
        return None
    for site in sites_of(replacement, replacement.new, lambda each: each.sometimes):
        if passed := [name for name in unmet if name in site.arguments.sometimes]:
            who = replacement.new.function.qualname
            message = f"{site} may pass {', '.join(passed)}, which {who} does not take."
            return _hit(replacement, message, "warning")
    return None


def _other_kind(replacement: Replacement) -> Hit | None:
    """A method that became a property, or the reverse."""
    old = replacement.old.base
    new = replacement.new.base
    ours = replacement.new.function
    if not old or not new or replacement.kind != "override":
        return None
    if old.is_property == new.is_property or ours.is_property == new.is_property:
        return None
    kind = "a property" if new.is_property else "a method"
    message = f"{new.qualname} is now {kind}, and {ours.qualname} is not."
    return Hit(replacement.unit, replacement.node, replacement.symbol, message, fix=f"make it {kind}")


def check(replacement: Replacement) -> Iterator[Hit]:
    if _has_no_new_caller(replacement):
        return
    if other_kind := _other_kind(replacement):
        yield other_kind
        return
    old = replacement.old.contract
    new = replacement.new.contract
    if not new or replacement.new.function.is_property or covers(replacement.new.signature, new):
        return
    failures = _outcomes(replacement, replacement.new, only_failures=True)
    if failures and replacement.name == "__init__":
        outcomes = _outcomes(replacement, replacement.new)
        # A factory with a call for each form of constructor picks the one that fits.
        fitting = {
            site.caller
            for site, failed in outcomes
            if not failed and not last_name(site.callee)[:1].isupper()
        }
        failures = [(site, failed) for site, failed in failures if site.caller not in fitting]
    hit = _failing_call(replacement, failures) if failures else None
    if not hit and old and str(old) != str(new):
        hit = _shifted_slot(replacement, old, new)
        if not hit and not failures:
            hit = _unmet_parameters(replacement, old, new) or _occasional_keyword(replacement)
    if hit:
        yield hit


RULE = Rule("override-signature", __doc__, replacement=check)
