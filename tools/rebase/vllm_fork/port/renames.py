"""Topics that were renamed since the last port, so that they keep their cuts.

A wrong match does no harm: the new topic then counts as an edit of the old one, and is merged onto its cuts.
"""

from collections.abc import Callable, Hashable, Mapping

from vllm_fork.port.ledger import Ledger
from vllm_fork.series.diff import parse_diff
from vllm_fork.series.patch import Patch
from vllm_fork.upstream.release import Pin


def _paths(patch: Patch) -> frozenset[str]:
    return frozenset(file.path for file in parse_diff(patch.diff))


# What a rename may leave as it was, surest first. Amending a commit keeps its author and date.
_SIGNS: list[Callable[[Patch], Hashable]] = [
    lambda patch: patch.diff,
    lambda patch: patch.message.partition("\n")[0],
    lambda patch: (patch.author, _paths(patch)),
]


def renames(ledger: Ledger, pin: Pin, patches: Mapping[str, Patch]) -> dict[str, str]:
    """From each name in the ledger to the name that it should have now."""
    last = ledger.latest(pin)
    if last is None:
        return {}
    gone = {name: ledger.patch(cut) for name, cut in last.cuts.items() if cut.patch and name not in patches}
    new = {name: patch for name, patch in patches.items() if name not in last.cuts}
    found = {}
    for sign in _SIGNS:
        for old_name, old_patch in list(gone.items()):
            matches = [name for name, patch in new.items() if sign(patch) == sign(old_patch)]
            if len(matches) == 1:
                found[old_name] = matches[0]
                del gone[old_name], new[matches[0]]
    # An older snapshot may hold a dropped topic of the new name. The two swap names, so both stay apart.
    return found | {new_name: old_name for old_name, new_name in found.items()}
