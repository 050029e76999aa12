"""Random work on two branches: no side's edit is lost, and only a real conflict stops the merge.

A topic sets some lines of one file. Every edit writes a new word, which must end in that very topic.
"""

import copy
import itertools
import random
import re
from dataclasses import dataclass

import pytest

from support.team import Team
from vllm_fork.git.objects import FILE, Entry
from vllm_fork.series.commits import restacked
from vllm_fork.series.fork import Fork
from vllm_fork.series.save import save
from vllm_fork.series.session import opened
from vllm_fork.series.topic import Topic

A = "vllm/a.py"
LINES = range(18)
_CONFLICT = re.compile(r"(?ms)^<{7} [^\n]*\n(.*?)(?:^\|{7} [^\n]*\n.*?)?^={7}\n(.*?)^>{7} [^\n]*\n")


@dataclass
class Fix:
    key: str
    name: str
    words: dict
    limits: tuple = ()


def module(words, heading=""):
    """Every third line is not in stock, so that topics insert lines as well as change them."""
    lines = [heading, "import os\n"]
    for line in LINES:
        if line % 6 == 0:
            lines.append(f"\n\ndef f{line}():\n")
        if line in words or line % 3 != 1:
            lines.append(f"    x{line} = '{words.get(line, 'stock')}'\n")
    return "".join(lines)


def write(fork, fixes):
    with opened(Fork(fork.root)) as engine:
        series, store = engine.series(), engine.store
        heading = "" if series.pin.tag == "v1.0" else "NEW = 1\n"
        words, topics = {}, []
        for fix in fixes:
            words |= fix.words
            blob = store.write("blob", module(words, heading).encode())
            trailers = [f"Topic: {fix.name}", "Upstream-Status: Pending", "Test: none [made up]"]
            trailers += [f"Limits: {each}" for each in fix.limits]
            topic = Topic(
                fix.name, "T <t@example.invalid> 0 +0000", f"Fix {fix.key}\n\n" + "\n".join(trailers)
            )
            topics.append((topic, store.tree_of(series.base).edited({A: Entry(FILE, blob)})))
        save(engine, restacked(store, series.pin, series.base, topics))


def worked_on(base, rng, new_word):
    fixes = copy.deepcopy(base)
    for _ in range(rng.randint(1, 4)):
        fix = rng.choice(fixes)
        free = [line for line in LINES if not any(line in each.words for each in (*fixes, *base))]
        action = rng.choice(["edit", "edit", "grow", "shrink", "add", "drop", "rename", "move", "reword"])
        if action == "edit":
            fix.words[rng.choice(list(fix.words))] = new_word()
        elif action == "grow":
            fix.words[rng.choice(free)] = new_word()
        elif action == "shrink" and len(fix.words) > 1:
            del fix.words[rng.choice(list(fix.words))]
        elif action == "add":
            key = new_word()
            fixes.insert(rng.randint(0, len(fixes)), Fix(key, key, {rng.choice(free): new_word()}))
        elif action == "drop" and len(fixes) > 1:
            fixes.remove(fix)
        elif action == "rename":
            fix.name = new_word()
        elif action == "move":
            fixes.remove(fix)
            fixes.insert(rng.randint(0, len(fixes)), fix)
        elif action == "reword":
            fix.limits += (new_word(),)
    return fixes


def facts(fixes):
    """What can be edited, each with its value."""
    found = {}
    for fix in fixes:
        found |= {line: (fix.key, word) for line, word in fix.words.items()}
        found |= {(fix.key, "name"): (fix.key, fix.name), (fix.key, "limits"): (fix.key, fix.limits)}
    return found


def clashes(base, ours, theirs):
    """The topics with a real conflict."""
    old, mine, other = map(facts, (base, ours, theirs))
    keys = set()
    for fact in mine.keys() | other.keys():
        values = [each.get(fact) for each in (old, mine, other)]
        if len(set(values)) == 3:
            keys |= {value[0] for value in values if value}
    for fix, (one, another) in itertools.product(base, [(ours, theirs), (theirs, ours)]):
        if all(each.key != fix.key for each in one) and any(
            each.key == fix.key and each != fix for each in another
        ):
            keys.add(fix.key)
    return keys


def squeezed(base, ours, theirs):
    """The topics that insert lines right behind one that a side changed, where git would stop too."""
    old = facts(base)
    keys = set()
    for fix in (*ours, *theirs):
        anchors = [line - 1 for line in fix.words if line % 3 == 1]
        if any(
            any(side.get(line) != old.get(line) for line in anchors) for side in map(facts, (ours, theirs))
        ):
            keys.add(fix.key)
    return keys


def both_sides(conflict):
    if conflict[1].startswith("Topic:"):
        return conflict[1]
    words = {}
    for line, word in re.findall(r"x(\d+) = '(.*)'", conflict[1] + conflict[2]):
        words.setdefault(int(line), []).append(word)
    return "".join(f"    x{line} = '{' '.join(dict.fromkeys(words[line]))}'\n" for line in sorted(words))


def merge_keeping_all(fork):
    stops = []
    result = fork("merge", "--json", code=None)
    while result.code == 3:
        stop = result.json["stop"]
        stops.append(stop)
        if "dropped" in stop["why"] and "also" not in stop["why"]:
            result = fork("merge", "--keep", "--json", code=None)
            continue
        for path in stop["conflicts"]:
            (fork.engine / path).write_text(_CONFLICT.sub(both_sides, fork.read(path)))
        result = fork("merge", "--json", code=None)
    assert result.code == 0, result.err
    return stops


@pytest.mark.parametrize(
    "seed", [0, 1, 92, *(pytest.param(each, marks=pytest.mark.slow) for each in range(2, 92))]
)
def test_no_edit_is_lost(fork, seed):
    rng = random.Random(seed)
    numbers = itertools.count(100)
    lines = rng.sample(LINES, 8)
    base = [Fix(f"t{at}", f"t{at}", {line: f"b{line}b" for line in lines[at::4]}) for at in range(4)]
    ours, theirs = (worked_on(base, rng, lambda: f"w{next(numbers)}") for _ in range(2))
    fork.start({A: module({})}, {A: module({}, "NEW = 1\n")})
    write(fork, base)
    team = Team(fork).start()

    def our_work():
        if seed % 3 == 2:
            fork("v2.0", "--no-scan")
        write(fork, ours)

    team.diverge(our_work, lambda: write(fork, theirs))
    team.conflicts("merge", "--no-commit", "--no-ff", "theirs")
    disputed = clashes(base, ours, theirs)
    stops = merge_keeping_all(fork)
    for stop in stops:
        assert stop["topic"] in disputed | squeezed(base, ours, theirs), (stop, base, ours, theirs)
        if "dropped" not in stop["why"]:
            break  # A resolution may change the lines that a later topic rests on.

    patches = {
        re.search(r"Subject: Fix (\w+)", text)[1]: text
        for text in map(bytes.decode, fork.topics().values())
        if "Subject:" in text
    }
    text = fork.read(A)
    old = facts(base)
    for mine, other in ((facts(ours), facts(theirs)), (facts(theirs), facts(ours))):
        for fact in old.keys() | mine.keys():
            if mine.get(fact) == old.get(fact):
                continue
            key, value = mine.get(fact) or old[fact]
            if fact not in mine:
                assert key in disputed or (value not in text if fact in LINES else key not in patches)
            elif fact in LINES:
                assert value in text and re.search(rf"(?m)^\+.*{value}", patches[key])
            elif fact[1] == "limits":
                assert all(f"Limits: {each}" in patches[key] for each in value)
            else:
                assert f"Topic: {value}\n" in patches[key] or (stops and other.get(fact) != old.get(fact))
    for line in LINES:
        if line in old and old[line] == facts(ours).get(line) == facts(theirs).get(line):
            assert old[line][1] in text
    if seed % 3 == 2 and not stops:
        # As in any port, an old cut may stop beside a line that was edited since. It must not lose an edit.
        code = fork("v1.0", "--no-scan", code=None).code
        assert code == 3 or fork.read(A) == text.removeprefix("NEW = 1\n")
