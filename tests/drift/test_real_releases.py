"""Breaks that happened between real releases."""

import pytest

from support.drift_cases import write_files
from vllm_fork.drift.scanner import scan_fork
from vllm_fork.git.objects import FILE, Entry, Store
from vllm_fork.git.repo import Repo
from vllm_fork.upstream.archives import ArchiveSource

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("real_cache")]

ANCHOR = """
from vllm.v1.worker.gpu.spec_decode.dflash.speculator import DFlashSpeculator


class Ours(DFlashSpeculator):
    def redraft(self, input_batch, num_rejected):
        self.prepare_context_anchor(input_batch, num_rejected)
"""
BLOCK_SIZES = """
from vllm.v1.worker.gpu.model_runner import GPUModelRunner


def sizes(runner: GPUModelRunner):
    return runner.block_tables.kernel_block_sizes
"""
PLANNING = "from vllm.v1.core.kv_cache_utils import get_kv_cache_configs\n"
LAUNCH = "vllm serve model \\\n  --mamba-cache-mode align\n"


@pytest.mark.parametrize(
    ("name", "text", "old", "new", "expected", "words"),
    [
        ("a.py", ANCHOR, "v0.32.0", "v0.33.0", ("call-signature", "error", 7), "query_start_loc"),
        (
            "a.py",
            BLOCK_SIZES,
            "v0.31.0",
            "v0.32.0",
            ("removed-attribute", "error", 6),
            "BlockTables no longer",
        ),
        (
            "a.py",
            PLANNING,
            "v0.32.0",
            "v0.33.0",
            ("removed-import", "error", 1),
            "moved to vllm.v1.core.kv_cache_planning",
        ),
        ("a.sh", LAUNCH, "v0.32.0", "v0.33.0", ("serve-flag", "warning", 2), "is deprecated"),
        ("a.sh", LAUNCH, "v0.32.0", "v0.35.0", ("serve-flag", "error", 2), "no longer takes"),
    ],
    ids=["anchor", "block-sizes", "planning", "flag-deprecated", "flag-removed"],
)
def test_a_snippet(run, tmp_path, name, text, old, new, expected, words):
    folder = write_files(tmp_path, {name: text})
    (finding,) = run("scan", folder, "--old", old, "--new", new, "--json", "--no-cache").json["findings"]
    assert (finding["rule"], finding["severity"], finding["line"]) == expected
    assert words in str(finding)
    assert run("scan", folder, "--old", old, "--new", old, "--json").json["findings"] == []


def test_a_framed_string_in_the_chat_stream(tmp_path):
    path = "vllm/entrypoints/openai/chat_completion/serving.py"
    source, repo = ArchiveSource(), Repo.create(tmp_path / "fork", bare=True)
    releases = [source.fetch(source.resolve(tag)) for tag in ("v0.32.0", "v0.33.0")]
    for release in releases:
        source.copy(release, repo)
    store, anchor = Store(repo), b"        first_iteration = True\n"
    stocks = [store.tree_of(release.commit) for release in releases]
    texts = [tree.read(path).replace(anchor, anchor + b'        yield "data: {}\\n\\n"\n') for tree in stocks]
    forks = [
        tree.edited({path: Entry(FILE, store.write("blob", text))})
        for tree, text in zip(stocks, texts, strict=True)
    ]
    (finding,) = scan_fork(*stocks, *forks, old_tag="v0.32.0", new_tag="v0.33.0").findings
    assert (finding.rule, finding.severity, finding.path) == ("yield-type", "error", path)
    assert "ChatCompletionStreamResponse" in finding.new
