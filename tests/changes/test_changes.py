"""`changes`: each kind of change is found, and a change of wording is not one."""

import ast
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.operator_release import BASE, edited
from vllm_fork.changes.comparison import changes_between
from vllm_fork.changes.modules import Package
from vllm_fork.changes.values import Computed, ValueScope
from vllm_fork.git.objects import FILE, Entry, Store
from vllm_fork.git.repo import Repo


@pytest.fixture(scope="module")
def tree_of(tmp_path_factory):
    store = Store(Repo.create(tmp_path_factory.mktemp("releases"), bare=True))

    def build(files):
        entries = {path: Entry(FILE, store.write("blob", text.encode())) for path, text in files.items()}
        tree = store.empty_tree().edited(entries)
        store.flush()
        return tree

    return build


def found(old, new):
    return [(c.kind, c.name, c.change, c.old, c.new) for c in changes_between(old, new)]


CASES = [
    ("default=2 * 2", "default=CacheConfig.DEFAULT_BLOCK", [("flag", "--swap-space", "default", 4, 16)]),
    (
        '"fp8", "int8"',
        '"fp8"',
        [("flag", "--kv-cache-dtype", "choices", ["auto", "fp8", "int8"], ["auto", "fp8"])],
    ),
    (
        "Space on the CPU.",
        "Deprecated: it has no effect.",
        [("flag", "--swap-space", "deprecated", None, None)],
    ),
    (', "-sc"', "", [("flag", "-sc", "removed", None, None)]),
    (
        "hashing: bool",
        "hashing: int",
        [("flag", "--use-hashing", "changed", "a switch with a --no- form", "takes a value")],
    ),
    (
        "ssl_keyfile",
        "ssl_key",
        [("flag", "--ssl-keyfile", "removed", None, None), ("flag", "--ssl-key", "added", None, None)],
    ),
    ("tokens: int = 3", "tokens: int = 5", [("config-key", "--speculative-config.tokens", "default", 3, 5)]),
    ('"VLLM_FAST", "0"', '"VLLM_FAST", "1"', [("variable", "VLLM_FAST", "default", False, True)]),
    ("return None", "return 8000", [("variable", "VLLM_PORT", "default", None, 8000)]),
    ("# Use the fast", "# Deprecated: the fast", [("variable", "VLLM_FAST", "deprecated", None, None)]),
    (', "spawn"]', "]", [("variable", "VLLM_MODE", "choices", ["fork", "spawn"], ["fork"])]),
    ("router.get", "router.post", [("route", "/v1/jobs/{job_id}", "changed", "GET", "POST")]),
    ("best_of: int = 1", "best_of: int", [("field", "best_of", "default", 1, "required")]),
    ("int = 1\n", "int = Field(1, deprecated=True)\n", [("field", "best_of", "deprecated", None, None)]),
    ('Counter(name="vllm:prompt_tokens")', "", [("metric", "vllm:prompt_tokens", "removed", None, None)]),
    ("{**_TEXT_MODELS}", "{}", [("model", "LlamaForCausalLM", "removed", None, None)]),
    ('{"hermes"', '{"qwen": f(), "hermes"', [("parser", "qwen", "added", None, None)]),
    ("int = 17", "int = 20", [("protocol", "NIXL_CONNECTOR_VERSION", "changed", 17, 20)]),
    (">= 1", ">= 2", [("dependency", "pillow-heif", "changed", ">=1", ">=2")]),
    # None of these changes anything for an operator.
    ("hashing: bool = False", "hashing: bool = True", []),
    ("default=2 * 2", "default_factory=lambda: 4", []),
    (
        'bool(int(os.getenv("VLLM_FAST", "0")))',
        'os.environ.get("VLLM_FAST", "").lower() in ("1", "true")',
        [],
    ),
    ("derived", "computed", []),
    ("from .cache import CacheConfig", "from .cache import *", []),
    ("{**_TEXT_MODELS}", "{**_TEXT_MODELS, **{k: v for k, v in _TEXT_MODELS.items()}}", []),
    ("{**_TEXT_MODELS}", "{**_TEXT_MODELS, **discovered()}", []),
    ("vllm:prompt_tokens", "vllm:prompt_tokens_total", []),
    ("vllm::attention", "vllm::mla", []),
    ("Ancient", "Older", []),
    ('"2.1"', '"2.2"', []),
    ("pytest==8.0", "pytest==9.0", []),
    ("Pillow_Heif >= 1", "pillow-heif>=1", []),
    ("\n", "\r\n", []),
]


@pytest.mark.parametrize(("old", "new", "expected"), CASES)
def test_one_edit(tree_of, old, new, expected):
    assert found(tree_of(BASE), tree_of(edited((old, new)))) == expected


def test_a_parser_that_pairs_switches_adds_their_opposites(tree_of):
    action = 'class Paired(BooleanOptionalAction):\n    prefixes = {"--use-": "--skip-", "--d": "--e"}\n'
    paired = tree_of(BASE | {"vllm/utils/argparse_utils.py": action})
    assert found(tree_of(BASE), paired) == [("flag", "--skip-hashing", "added", None, None)]


def test_circular_definitions_end(tree_of):
    loops = (
        ("Narrow = Literal[", "Narrow = Literal[CacheDType, Narrow, "),
        ("class Draft:", "class Draft(Draft):"),
    )
    loops += (
        ("return None", "return get_port()"),
        ("from .cache import", "from vllm.config import X\nfrom .cache import"),
    )
    changes = found(tree_of(BASE), tree_of(edited(*loops)))
    assert changes == [("variable", "VLLM_PORT", "default", None, "computed: get_port()")]


def test_a_file_that_does_not_parse_is_named_on_every_run(tree_of, capsys):
    broken = tree_of(edited(("def get_port():", "def get_port(")))
    for _ in range(2):
        changes_between(tree_of(BASE), broken)
        assert "Could not read all of vllm/envs.py" in capsys.readouterr().err


ATOMS = st.sampled_from(["0", "1", "7", "''", "'1'", "' True '", "None", "[]", "os.getenv('X', '2')"])
SHAPES = ["({} or {})", "({} and {})", "({} == {})", "({} + {})", "({} in [{}])", "(int({}) if {} else 3)"]
SHAPES += ["(not {} != {})", "{{'1': {}}}.get({})", "str({}).strip().lower().split({})"]
EXPRESSIONS = st.recursive(
    ATOMS, lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner), max_leaves=6
)


def test_a_default_is_what_python_gives_or_is_marked_as_computed(tree_of, monkeypatch):
    monkeypatch.delenv("X", raising=False)
    module = Package(tree_of({"vllm/a.py": "import os\n"})).at("vllm/a.py")

    @given(EXPRESSIONS)
    def check(text):
        value = ValueScope(module).value(ast.parse(text, mode="eval").body)
        try:
            expected = eval(text, {"os": os})
        except (TypeError, ValueError):
            return
        assert value == expected

    check()
    assert ValueScope(module).value(ast.parse("os.cpu_count() == 2", mode="eval").body) == Computed(
        "os.cpu_count() == 2"
    )


@pytest.mark.real
def test_real_releases(run, real_cache):
    changes = run("changes", "v0.35.0", "v0.36.0", "--json").json["changes"]
    facts = [[change[key] for key in ("kind", "name", "change", "old", "new")] for change in changes]
    assert ["protocol", "NIXL_CONNECTOR_VERSION", "changed", 17, 20] in facts
    assert ["variable", "VLLM_LOOPBACK_IP", "removed", "", None] in facts
    assert ["flag", "--enable-prompt-token-ids", "added", None, False] in facts
    assert ["route", "/inference/v1/render_fingerprint", "added", None, "GET"] in facts
