"""What took a name's place, judged by how upstream changed its own uses of it.

A similar spelling proves nothing: `skipped_waiting` was not replaced by `deferred_waiting`. But where
`n = len(self.skipped_waiting)` became `n = len(self.other)`, that line votes for `other`.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from vllm_fork.code import lexer
from vllm_fork.drift.delta import Delta

# No commas, since a formatter adds and drops them.
_TOKEN = re.compile(r"\w+|[^\s\w,]")
_SAYS_LITTLE = {"self", "cls", "if", "in", "for", "not", "and", "or", "is", "None", "return", "def"}
_PREDICATE = re.compile(r"_*(is|has|uses?|enable|disable|supports?|should|can|no)_", re.I)
_REACH = 12  # Tokens on each side of a use.
_MIN_SHARED_TOKENS = 5
_MIN_SHARED_NAMES = 2
_MIN_ON_EACH_SIDE = 3
_MAX_FILES = 60
_LEAD_OF_A_RENAME = 5
_FEW_VOTES = 2


class Successor(NamedTuple):
    name: str
    is_rename: bool  # Nothing else took over any part of its work, so the one can be put for the other.
    votes: int = 0


class _Use(NamedTuple):
    name: str
    before: tuple[str, ...]  # The nearest first.
    after: tuple[str, ...]
    line: tuple[str, ...]  # With a blank for the name.

    @property
    def is_declaration(self) -> bool:
        """Neighbours in a list of fields, methods or quoted names look alike, whatever they mean."""
        declares = self.line[:2] == ("", ":") or self.line[:4] == ("self", ".", "", ":")
        is_listed = self.line == ('"', "", '"')
        return declares or is_listed or self.before[:1] in (("def",), ("class",))


def _uses(text: bytes, names: Collection[str]) -> Iterator[_Use]:
    tokens: list[str] = []
    places = []
    for line in lexer.without_prose(text.decode(errors="replace")).split("\n"):
        own = _TOKEN.findall(line)
        places += [(len(tokens) + at, own) for at, token in enumerate(own) if token in names]
        tokens += own
    for at, own in places:
        name = tokens[at]
        before = reversed(tokens[max(at - _REACH, 0) : at])
        blanked = (token.replace(name, "") for token in own)
        use = _Use(name, tuple(before), tuple(tokens[at + 1 : at + 1 + _REACH]), tuple(blanked))
        if not use.is_declaration:
            yield use


def _common_start(olds: tuple[str, ...], news: tuple[str, ...], old: str, new: str) -> list[str]:
    same = []
    for was, now in zip(olds, news, strict=False):
        if was == now:
            same.append(was)
        elif was.replace(old, new) != now:
            break
    return same


def _likeness(old: _Use, new: _Use) -> int:
    """How many tokens around the two are the same. 0 if that could be chance."""
    before = _common_start(old.before, new.before, old.name, new.name)
    after = _common_start(old.after, new.after, old.name, new.name)
    names = {token for token in before + after if token.isidentifier()} - _SAYS_LITTLE
    if len(before + after) < _MIN_SHARED_TOKENS or len(names) < _MIN_SHARED_NAMES:
        return 0
    same_line = old.line == tuple(token.replace(old.name, "") for token in new.line)
    if not same_line and min(len(before), len(after)) < _MIN_ON_EACH_SIDE:
        return 0
    return len(before + after)


def _votes(delta: Delta, name: str, candidates: Collection[str]) -> tuple[Counter[str], int]:
    """And how many uses of the name there were, in the files that have a candidate."""
    votes: Counter[str] = Counter()
    uses = 0
    with_candidate = {path for candidate in candidates for path in delta.added.paths_with(candidate)}
    paths = [path for path in delta.removed.paths_with(name) if path in with_candidate]
    for path in paths[:_MAX_FILES]:
        olds = list(_uses(delta.removed[path].changed, {name, *candidates}))
        news = list(_uses(delta.added[path].changed, {name, *candidates}))
        heirs = set()
        for old in (use for use in olds if use.name == name):
            best = max(news, key=lambda new: (_likeness(old, new), new.name == name), default=None)
            score = _likeness(old, best) if best else 0
            if best and score and best.name == name:
                continue  # Another class's member of the same name, which stays.
            uses += 1
            # A use that was there all along is no replacement, however alike its neighbours are.
            if best and score and all(_likeness(o, best) < score for o in olds if o.name == best.name):
                heirs.add(best)
        votes.update(heir.name for heir in heirs)
    return votes, uses


def takes_the_same_values(delta: Delta, old: str, new: str) -> bool:
    """For a keyword. Where `old=old` became `new=new` and `old` lives on, the value itself may be another."""
    if not delta.appears_in_new(old, rf"\b{old}\b"):
        return True
    for path in delta.added.paths_with(new):
        befores = re.findall(rf"\b{old}=([^,)\n]+)".encode(), delta.removed[path].changed)
        afters = re.findall(rf"\b{new}=([^,)\n]+)".encode(), delta.added[path].changed)
        if set(befores) & set(afters):
            return True
    return False


def _last_word(name: str) -> str:
    return name.rpartition("_")[2].lower()


def belongs_to_another(delta: Delta, successor: Successor, lost: Collection[str]) -> bool:
    """Where a neighbouring argument is dropped, a renamed one slides into its place, and gets its vote."""
    if successor.votes > _FEW_VOTES:
        return False
    enough = _LEAD_OF_A_RENAME * successor.votes
    widely_used = (
        other for other in sorted(lost) if len(delta.removed.paths_with(other)) >= _LEAD_OF_A_RENAME
    )
    return any(_votes(delta, other, [successor.name])[0].total() >= enough for other in widely_used)


def took_over_others(delta: Delta, name: str, successor: str, lost: Collection[str]) -> bool:
    """`q_conv`, `k_conv` and `v_conv` may all have become `conv`, which is none of them."""
    alike = (other for other in lost if _last_word(other) == _last_word(name))
    return any(_votes(delta, other, [successor])[0] for other in alike)


def find(delta: Delta, name: str, candidates: Collection[str]) -> Successor | None:
    """`candidates` are the names that its holder gained, and that could do its work."""
    if not candidates:
        return None
    votes, uses = _votes(delta, name, candidates)
    if not votes:
        return None
    ((winner, won),) = votes.most_common(1)
    lost = votes.total() - won
    if won < 2 * lost or (won == 1 and uses > 2):
        return None
    # A second new name that ends alike suggests that the old one was split in two.
    is_split = any(other != winner and _last_word(other) == _last_word(name) for other in candidates)
    same_sort = bool(_PREDICATE.match(name)) == bool(_PREDICATE.match(winner))
    is_clear = won >= _LEAD_OF_A_RENAME * lost and (won > 1 or uses == 1)
    return Successor(winner, is_clear and same_sort and not is_split, won)
