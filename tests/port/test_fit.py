"""Whatever their order, a saved fix reaches every release, and a fit stays on its own."""

import random

import pytest

TOPICS = ("one", "two")
RELEASES = ("v1.0", "v2.0")
SLOTS = 12


def module(values):
    return "".join(f"def slot_{at}():\n    return {value}\n\n\n" for at, value in enumerate(values))


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 8))])
def test_fixes_and_fits_in_any_order(fork, seed):
    rng = random.Random(seed)
    fork.start({"vllm/a.py": "A = 1\n"}, {"vllm/a.py": "A = 2\n"})
    for name in TOPICS:
        fork.write(f"vllm/{name}.py", module([0] * SLOTS))
        fork.commit(name)
    fork("save")
    expected = {(tag, name): [0] * SLOTS for tag in RELEASES for name in TOPICS}
    pin = "v2.0"
    fork(pin, "--no-scan")

    def go_to_other_release():
        other = RELEASES[pin == "v1.0"]
        fork(other, "--no-scan")
        for name in TOPICS:
            assert fork.read(f"vllm/{name}.py") == module(expected[other, name])
        return other

    for slot in range(SLOTS):
        name = rng.choice(TOPICS)
        is_fit = rng.random() < 0.5
        for tag in [pin] if is_fit else RELEASES:
            expected[tag, name][slot] = slot + 1
        fork.write(f"vllm/{name}.py", module(expected[pin, name]))
        fork.git("commit", "-qam", f"fixup! Fix {name}")
        fork("save", *(["--this-release", name] if is_fit else []))
        if rng.random() < 0.25:
            pin = go_to_other_release()
    pin = go_to_other_release()
    go_to_other_release()
