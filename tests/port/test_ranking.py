"""Which of upstream's changes a review names for a topic, and in what order."""

import random

import pytest

from support.workspace import source
from vllm_fork.code.changes import ChangeMap
from vllm_fork.git.objects import FILE, Entry, Store
from vllm_fork.git.repo import Repo
from vllm_fork.merge.carry import carry
from vllm_fork.merge.change import Change
from vllm_fork.port.review.ranking import Reviewer

CORE, POOL, KERNEL = "vllm/core.py", "vllm/pool.py", "csrc/kernel.cu"
STOCK = {
    "vllm/__init__.py": "from .pool import Pool as Exported\n",
    CORE: source('''
        from vllm import pool as pools
        from vllm.pool import LIMITS, Pool, measure


        class Base:
            def describe(self):
                return "base"


        class Scheduler(Base):
            size: int = 1

            def __init__(self, unknown):
                self.pool = Pool(4)
                self.unknown = unknown

            def step(self, requests):
                """One step."""
                budget = 10
                batch = requests[:budget]
                first = 1
                second = 2
                third = 3
                fourth = 4
                self.steps = first + second + third + fourth
                return self.finish(batch)

            def finish(self, batch):
                return sorted(batch)

            def unrelated(self):
                return "unrelated"
    '''),
    POOL: source("""
        LIMITS = {"blocks": 8}


        def round_up(size):
            return size + 1


        def measure(batch):
            return round_up(len(batch))


        class Pool:
            def __init__(self, blocks):
                self.blocks = blocks

            def free(self, batch):
                self.blocks += len(batch)

            def defragment(self):
                self.holes = []
    """),
    KERNEL: "void scale(int n) {\n  int a = 1;\n" + "".join(f"  use({n});\n" for n in range(9)) + "}\n"
    "void shift(int n) {\n  int b = 2;\n}\n",
}
ANCHOR = "        batch = requests[:budget]\n"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(Repo.create(tmp_path_factory.mktemp("objects"), bare=True))


def edited(tree, *edits):
    for path, old, new in edits:
        text = (tree.read(path) or b"").decode()
        assert not old or text.count(old) == 1, old
        text = text.replace(old, new) if old else text + new
        tree = tree.edited({path: Entry(FILE, tree.store.write("blob", text.encode()))})
    return tree


@pytest.fixture
def review(store):
    """Each symbol that the review names, in order, with its reason."""
    old = edited(store.empty_tree(), *((path, "", text) for path, text in STOCK.items()))

    def run(topic, *upstream):
        new, cut = edited(old, *upstream), Change(old, edited(old, *topic))
        forward = ChangeMap(old, new)
        merge = carry(cut, new, forward)
        new_cut = None if merge.conflicts else Change(new, merge.tree)
        entries = Reviewer(forward, ChangeMap(new, old)).review(cut, new_cut, was_recut=False)
        return {entry.symbol: entry.why for entry in entries}

    return run


def in_step(*lines):
    return [(CORE, ANCHOR, ANCHOR + "".join(f"        {line}\n" for line in lines))]


STEP = (CORE, "fourth = 4", "fourth = 5")
FINISH = (CORE, "sorted(batch)", "list(batch)")
MEASURE = (POOL, "round_up(len(batch))", "round_up(len(batch) * 2)")
ROUND_UP = (POOL, "size + 1", "size + 7")
FREE = (POOL, "+= len(batch)", "-= len(batch)")
DEFRAGMENT = (POOL, "holes = []", "holes = None")
CONSTRUCTOR = (POOL, "self.blocks = blocks", "self.blocks = blocks - 1")
DESCRIBE = (CORE, '"base"', '"root"')
TABLE = (POOL, '"blocks": 8', '"blocks": 16')
UNRELATED = (CORE, '"unrelated"', '"other"')
EVERYTHING_ELSE = [FINISH, MEASURE, ROUND_UP, FREE, DEFRAGMENT, CONSTRUCTOR, DESCRIBE, TABLE, UNRELATED]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["self.count = 1"], []),
        (["measure(batch)"], ["measure", "round_up"]),
        (["pools.round_up(1)"], ["round_up"]),
        (["self.pool.free(batch)"], ["Pool.free"]),
        (["self.describe()"], ["Base.describe"]),
        (["super().describe()"], ["Base.describe"]),
        (["from vllm import Exported", "Exported(1).free(batch)"], ["Pool.__init__", "Pool.free"]),
        (["spare: Pool = self.unknown", "spare.free(batch)"], ["Pool.free"]),
        (["self.unknown.defragment()"], ["Pool.defragment"]),
        (["import torch", "torch.defragment()"], []),
        (["budget = LIMITS['blocks']"], ["LIMITS"]),
        (["note = 'measure(batch)'  # measure(batch)"], []),
        (["dict(measure=1)"], []),
        (["if not batch:", "    return []"], ["Scheduler.finish"]),
    ],
)
def test_it_names_what_the_lines_reach_and_nothing_else(review, lines, expected):
    assert list(review(in_step(*lines), *EVERYTHING_ELSE)) == expected


def test_patched_comes_before_bypassed_before_called_before_indirect(review):
    topic = [(CORE, "return self.finish(batch)", "return measure(batch)")]
    assert review(topic, ROUND_UP, MEASURE, FINISH, (CORE, "budget = 10", "budget = 11")) == {
        "Scheduler.step": "The topic patches it. Upstream changed it (+1 -1).",
        "Scheduler.finish": "The topic bypasses it. Upstream changed it (+1 -1).",
        "measure": "The topic calls it. Upstream changed it (+1 -1).",
        "round_up": "The topic calls `measure`, which leads here. Upstream changed it (+1 -1).",
    }


def test_a_change_to_the_names_that_the_topic_works_on_ranks_higher(review):
    topic = [
        *in_step("self.count = 1"),
        (CORE, "        return sorted", "        batch.pop()\n        return sorted"),
    ]
    found = review(topic, STEP, (CORE, "def finish(self, batch)", "def finish(self, batch, key=None)"))
    assert list(found) == ["Scheduler.finish", "Scheduler.step"]
    assert (
        "with a new signature, next to the topic's lines, where both use `batch`" in found["Scheduler.finish"]
    )


def test_comments_docstrings_and_wrapping_are_no_change(review):
    cosmetic = [
        (CORE, "One step.", "Take one step.\n\n        Really.\n        "),
        (CORE, "first = 1", "# Why.\n        first = 1  # Because."),
        (CORE, "self.finish(batch)", "self.finish(\n            batch,\n        )"),
    ]
    assert review(in_step("self.count = 1"), *cosmetic) == {}


def test_an_override_and_a_changed_argument_count(review):
    subclass = "from vllm.pool import Pool\n\n\nclass Ours(Pool):\n    def free(self, batch):\n        pass\n"
    assert review([("vllm/ours.py", "", subclass)], FREE, DEFRAGMENT) == {
        "Pool.free": "The topic overrides it. Upstream changed it (+1 -1)."
    }
    assert list(review([(CORE, "Pool(4)", "Pool(8)")], CONSTRUCTOR, FREE)) == ["Pool.__init__"]


def test_a_callee_is_followed_when_it_moves_and_named_when_it_goes(review):
    body = "def measure(batch):\n    return round_up(len(batch))\n"
    topic = in_step("measure(batch)")
    assert review(topic, (POOL, body, ""))["measure"] == "The topic calls it. Upstream removed it."
    moved = ("vllm/sizes.py", "", body.replace("    return", "    assert batch\n    return"))
    assert "moved it from `vllm/pool.py::measure`" in review(topic, (POOL, body, ""), moved)["measure"]


def test_new_code_behind_the_topics_early_exit_is_named(review):
    upstream = [
        (CORE, "second = 2", "second = audit(batch)"),
        (CORE, "", "\n\ndef audit(batch):\n    pass\n"),
    ]
    found = review(in_step("if not batch:", "    return []"), *upstream)
    assert found["audit"] == "The topic bypasses it. Upstream added it."


def test_in_cuda_the_whole_function_counts_and_its_neighbour_does_not(review):
    topic = [(KERNEL, "int a = 1", "int a = 3")]
    assert list(review(topic, (KERNEL, "use(8)", "use(80)"))) == ["scale"]
    assert review(topic, (KERNEL, "int b = 2", "int b = 4")) == {}


def test_cycles_of_imports_and_base_classes_end(review):
    topic = [
        (
            "vllm/a.py",
            "",
            "from vllm.b import B, ghost\n\n\nclass A(B):\n    def f(self):\n        self.g(ghost())\n",
        ),
        ("vllm/b.py", "", "from vllm.a import A, ghost\n\n\nclass B(A):\n    pass\n"),
    ]
    assert review(topic, FREE) == {}


@pytest.mark.parametrize("seed", range(5))
def test_exactly_the_changed_callees_are_named_and_at_most_ten(store, seed):
    chance = random.Random(seed)
    names = [f"helper_{number}" for number in range(30)]
    called, changed = (set(chance.sample(names, chance.randint(5, 25))) for _ in range(2))
    old = edited(store.empty_tree(), *((POOL, "", f"def {name}():\n    return '{name}'\n") for name in names))
    new = edited(old, *((POOL, f"'{name}'", f"'{name}' * 2") for name in changed))
    calls = "".join(f"pool.{name}()\n" for name in sorted(called))
    cut = Change(old, edited(old, ("vllm/ours.py", "", f"import vllm.pool as pool\n{calls}")))
    entries = Reviewer(ChangeMap(old, new), ChangeMap(new, old)).review(cut, None, was_recut=False)
    assert {entry.symbol for entry in entries} <= called & changed
    assert len(entries) == min(len(called & changed), 10)
