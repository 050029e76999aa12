"""Twins in real release files: a hunk stays in the thing that it was written for, or the merge stops.

Upstream copies a function, branch, step or table under another name, and often edits the original, so that
the copy is the better match. The things are found by patterns, not by the merge's own parsers.
"""

import os
import random
import re
from collections import Counter

import pytest

from vllm_fork.code.outline import indent_of, split_lines
from vllm_fork.upstream.archives import ArchiveSource

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("real_cache")]

ROUNDS = 400 if os.environ.get("VLLM_FORK_SLOW_TESTS") == "1" else 20
MARK = "topics_own"
C_LIKE = [r"^\w.* (\w+)\(.*\{$", r"^ +if \((\w+).*\{$", r"^ +case (\w+): \{$", r"^ +for \(\w+ (\w+).*\{$"]
# For each language: its files, a line for the topic to add, and first lines of things, each with its name.
LANGUAGES = {
    "python": (
        r"vllm/.*\.py",
        f"{MARK} = 1",
        [r"^ *def (\w+)\(.*:$", r"^ +if .*?(\w+):$", r"^ +except (\w+).*:$", r"^ +for .*?(\w+):$"],
    ),
    "python tables": (
        r"vllm/(envs|engine/.*|benchmarks/.*|config/.*|v1/metrics/.*)\.py",
        f"{MARK},",
        [r'^ +"(\w+)": .*[({]$', r"^ +[\w.]*?(\w+) = [\w.]+\($", r'^ +\w+\.add_argument\(\n +"--(\w+)'],
    ),
    "c++": (r"csrc/.*\.(cpp|h|hpp)", f"{MARK}();", C_LIKE),
    "cuda": (r"csrc/.*\.cuh?", f"{MARK}();", C_LIKE),
    "rust": (
        r"rust/.*\.rs",
        f"{MARK}();",
        [r"^.*fn (\w+)\(.*\{$", r"^ +\w+::(\w+).* => \{$", r"^impl (\w+) \{$"],
    ),
    "cmake": (
        r".*(\.cmake|CMakeLists\.txt)",
        f"{MARK}()",
        [r"^ *if ?\((?:NOT )?(\w+).*\)$", r"^ *set\((\w+)$"],
    ),
    "yaml": (r".*\.ya?ml", f"{MARK}: 1", [r"^ *- (?:label|name): \W*(\w+)", r"^ *(\w+):$"]),
    "toml": (r".*\.toml", f"{MARK} = 1", [r"^\[([\w.-]+)\]$"]),
    "shell": (r".*\.sh", MARK, [r"^(\w+) ?\(\) \{$", r"^ *if .*?\$\{?(\w+).*then$", r"^ *for (\w+) in.*do$"]),
    "dockerfile": (r"docker/Dockerfile.*", f"RUN {MARK}", [r"^FROM .* AS ([\w-]+)$"]),
    "jinja": (r".*\.jinja", f"{{{{ {MARK} }}}}", [r"^ *\{%-? (?:if|for|macro) (?:not )?(\w+)[^%]*%\}$"]),
}
CLOSER = re.compile(r" *([)\]}]|fi\b|done\b|end(if|foreach)\b|\{%-? end)")
CONTINUATION = re.compile(r" *(\} )?(el(se|if)|\{%-? el)")


@pytest.fixture
def release():
    source = ArchiveSource()
    return source.fetch(source.resolve("v0.36.0")).tree


def end_of(lines, start, language):
    """None where the thing goes on with an `else`."""
    later = (at for at in range(start + 1, len(lines)) if lines[at].strip())
    if language in ("toml", "dockerfile"):
        return next((at for at in later if lines[at].startswith(("[", "FROM "))), len(lines))
    end = next((at for at in later if indent_of(lines[at]) <= indent_of(lines[start])), None)
    if end is None or CONTINUATION.match(lines[end]):
        return None
    return end + 1 if CLOSER.match(lines[end]) else end


def edited(line, suffix):
    """With its last word changed."""
    return re.sub(r"(\w)(\W*)$", rf"\1{suffix}\2", line, count=1)


def is_plain(line):
    return bool(re.search(r"\w\w", line)) and not re.search(r'#|//|"""|\\$', line) and not CLOSER.match(line)


def twin_case(chance, text, language):
    """The topic's text, upstream's text, the lines of the original in it, and whether those are untouched."""
    _, addition, headers = LANGUAGES[language]
    found = list(re.finditer(chance.choice(headers), text, re.MULTILINE))
    if not found:
        return None
    header = chance.choice(found)
    lines = split_lines(text)
    start = text.count("\n", 0, header.start())
    body = text.count("\n", 0, header.end()) + 1
    end = end_of(lines, start, language)
    inside = [at for at in range(body, end or 0) if is_plain(lines[at])]
    if len(inside) < 2:
        return None
    at = chance.choice(inside)
    topic = list(lines)
    if chance.random() < 0.5:
        topic[at] = edited(lines[at], MARK)
    else:
        topic.insert(at, f"{' ' * indent_of(lines[at])}{addition}\n")
    twin = split_lines(f"{text[: header.end(1)]}_twin{text[header.end(1) :]}")[start:end]
    near = [line for line in inside if abs(line - at) <= 2]
    touched = chance.choice([[], [at], near, near, inside])
    original = [edited(lines[n], "_new") if n in touched else lines[n] for n in range(start, end)]
    first = start + len(twin) if chance.random() < 0.5 else start
    both = twin + original if first > start else original + twin
    upstream = lines[:start] + both + lines[end:]
    return "".join(topic), "".join(upstream), range(first, first + len(original) + 1), not touched


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_hunk_never_goes_to_a_twin(merge, release, language):
    paths = [path for path in release.files("") if re.fullmatch(LANGUAGES[language][0], path)]
    chance = random.Random(language)
    seen = Counter()
    while seen.total() < ROUNDS:
        path = chance.choice(paths)
        data = release.read(path).rstrip() + b"\n"
        case = twin_case(chance, data.decode(), language) if len(data) < 80_000 else None
        if case is None:
            continue
        topic, upstream, original, is_untouched = case
        result = merge({path: data}, {path: topic.encode()}, {path: upstream.encode()})
        seen[is_untouched, bool(result.conflicts)] += 1
        if not result.conflicts:
            merged = split_lines(result.tree.read(path).decode())
            (line,) = [at for at, text in enumerate(merged) if MARK in text]
            assert line in original, f"{path}: {''.join(merged[line - 5 : line + 5])}"
    print(language, dict(seen))
    # Stopping always would be safe too. Where the original is as it was, the twin must not be in the way.
    assert seen[True, False] > seen[True, True]


def test_a_pin_is_never_listed_twice_or_wrongly_retired(merge, release):
    paths = [path for path in release.files("requirements") if re.fullmatch(r"\w+/\w+\.txt", path)]
    chance = random.Random(0)
    rounds = 0
    while rounds < ROUNDS:
        path = chance.choice(paths)
        lines = split_lines(release.read(path).decode().rstrip("\n") + "\n")
        pins = [at for at, line in enumerate(lines) if re.match(r"\w[\w-]* ?[<=>]=[^\\]*$", line)]
        if len(pins) < 2:
            continue
        at, elsewhere = chance.sample(pins, 2)
        name = re.match(r"[\w-]+", lines[at])[0]
        if sum(line.startswith(name) for line in lines) > 1:
            continue
        rounds += 1
        without = [*lines[:at], "", *lines[at + 1 :]]
        moved = [*without[:elsewhere], f"{name.upper()}==99\n", *without[elsewhere:]]
        stock, without, moved = ({path: "".join(each).encode()} for each in (lines, without, moved))
        assert merge(without, stock, moved).conflicts, (path, name)
        assert merge(stock, without, moved).conflicts, (path, name)
