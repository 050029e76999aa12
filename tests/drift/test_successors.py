"""Look-alikes that upstream's own edits suggest as a lost member's successor, and that are none."""

import pytest

from support.drift_cases import Case

LISTED = """\
class Thing:
    {name}: int = 0

    def ignored(self):
        return [
            "first_other",
            "second_other",
            "{name}",
            "third_other",
            "fourth_other",
        ]
"""
CALLED = """\
class Thing:
    def {name}(self):
        {body}

    def start(self, config, device):
        prepare(config, device)
        self.{name}()
        finish(config, device)
"""
COPIED = """\
class Transfer:
    def is_producer(self): ...
    def is_consumer(self): ...


class Thing:
    def __init__(self, config):
        self.{name} = config.transfer is not None and config.transfer.{name}

    def step(self, output):
        return run(output, self.{name}, output.total)
"""
HANDS_ON = """\
class Thing:
    def {name}(self) -> {result}:
        return self.runner.{name}()


def start(thing, config, device):
    return prepare(config, thing.{name}(), device)
"""


def projections(*names):
    built = "".join(f"        self.{name} = Linear(size, width, bias=False)\n" for name in names)
    used = "".join(f"        convolve(hidden, self.{name}.weight, state)\n" for name in names)
    return f"class Thing:\n    def __init__(self):\n{built}\n    def run(self):\n{used}"


@pytest.fixture
def finding(store, tmp_path):
    def scan(old, new, member):
        plugin = {"a.py": f"from vllm.thing0 import Thing\n\ndef f(it: Thing):\n    return it.{member}\n"}
        old, new = ({f"vllm/thing{at}.py": text for at, text in enumerate(side)} for side in (old, new))
        (only,) = Case(old, new, plugin).scan_plugin(store, tmp_path / "plugin").findings
        return only

    return scan


def test_a_neighbour_in_a_list_of_names_is_no_successor(finding):
    assert finding([LISTED.format(name="space")], [LISTED.format(name="block")], "space").fix is None


@pytest.mark.parametrize(("body", "is_named"), [("check(self.model, 1)", True), ("self.grow = False", False)])
def test_one_call_names_a_successor_only_if_the_bodies_agree(finding, body, is_named):
    old = CALLED.format(name="validate", body="check(self.model)")
    new = CALLED.format(name="resolve", body=body)
    assert ("resolve" in (finding([old], [new], "validate").fix or "")) == is_named


def test_an_argument_that_slid_into_the_place_is_no_successor(finding):
    def thing(*names):
        stored = "".join(f"        self.{name} = True\n" for name in names)
        return f"class Thing:\n    def __init__(self):\n{stored}        build(size, self.{names[0]}, rank)\n"

    def users(name):
        return [f"def use{at}(it, size, rank):\n    record(size, it.{name}, rank)\n" for at in range(12)]

    old = [thing("eagle", "log_stats"), *users("log_stats")]
    new = [thing("collect"), *users("collect")]
    assert finding(old, new, "eagle").fix is None


@pytest.mark.parametrize(
    ("old", "new", "member", "successor"),
    [
        (projections("q_conv", "k_conv"), projections("conv"), "q_conv", "conv"),
        (COPIED.format(name="is_producer"), COPIED.format(name="is_consumer"), "is_producer", "is_consumer"),
        (
            HANDS_ON.format(name="spec", result="int"),
            HANDS_ON.format(name="rows", result="str"),
            "spec",
            "rows",
        ),
    ],
    ids=["merged", "both-live-on", "another-result"],
)
def test_a_successor_that_holds_something_else_is_not_written(finding, old, new, member, successor):
    found = finding([old], [new], member)
    assert successor in found.fix
    assert not found.fixable
