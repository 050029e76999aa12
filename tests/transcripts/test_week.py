"""A team's week on real releases. To record it again: VLLM_FORK_RECORD=1 pytest tests/transcripts"""

import difflib
import re
import subprocess
from pathlib import Path

import pytest

from support.team import Team
from support.transcript import Transcript
from support.workspace import Workspace, files_under

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("real_cache")]

FILE = "vllm/utils/math_utils.py"
PATCHES = {"block-limit": ("def cdiv(", "MAX_BLOCKS = 100"), "page-size": ("def round_up(", "PAGE_SIZE = 16")}
TRAILERS = "Upstream-Status: Pending\nTest: none [an example]"
BACKPORTS = {
    "no-call-is-text": "tool_parsers/deepseekv3_tool_parser.py::DeepSeekV3ToolParser.extract_tool_calls",
    "devices-per-rank": "entrypoints/launchers/dp_supervisor.py::_build_device_ids",
    "refuse-dp-lora": "v1/engine/llm_engine.py::LLMEngine.__init__",
}


def write_patches(folder, stock):
    """As people keep them for a Dockerfile. They are made here, to keep upstream's lines out of git."""
    folder.mkdir()
    for name, (anchor, line) in PATCHES.items():
        edited = stock.replace(anchor, f"{line}\n\n\n{anchor}")
        diff = difflib.unified_diff(stock.splitlines(True), edited.splitlines(True), f"a/{FILE}", f"b/{FILE}")
        (folder / f"{name}.patch").write_text(f"Subject: Add a {name}\n\n{TRAILERS}\n---\n{''.join(diff)}")


def test_week(tmp_path, monkeypatch):
    fork = Workspace(tmp_path / "fork", None)
    fork.root.mkdir()
    monkeypatch.chdir(fork.root)
    shell = Transcript({tmp_path: "/TMP"})

    shell.remark("Monday: the folder of patches becomes a fork.")
    shell("init v0.35.0")
    write_patches(tmp_path / "patches", fork.read(FILE))
    shell("import ../patches")
    team = Team(fork).start()

    shell.remark(
        "Tuesday: two people edit, in one file and partly in one topic. `git merge` reports a conflict."
    )

    def theirs():
        team.edit("add-a-page-size", FILE, "PAGE_SIZE = 16", "PAGE_SIZE = 32")
        team.edit("add-a-block-limit", FILE, "def round_down(", "MIN_BLOCKS = 1\n\n\ndef round_down(")

    team.diverge(lambda: team.edit("add-a-block-limit", FILE, "MAX_BLOCKS = 100", "MAX_BLOCKS = 200"), theirs)
    assert team.conflicts("merge", "theirs")
    shell("status")
    shell("merge")
    assert not team.conflicts("commit")

    shell.remark("Wednesday: three fixes cannot wait for the next pin.")
    for name, pick in BACKPORTS.items():
        shell(f"backport v0.36.0 vllm/{pick} --name {name}")
    shell("check")

    shell.remark("Thursday: the pin moves, and the backports retire.")
    shell("v0.36.0")
    # What the release means for operators has its own transcript.
    shell.parts[-1] = re.sub(r"(For operators:\n)(  .*\n)+", r"\1  ...\n", shell.parts[-1])

    shell.remark("Friday: another team patches its stock package with the series.")
    shell("export --series -o ../exported --as site-packages")
    archive = subprocess.run(
        ["git", "-C", fork.engine, "archive", "v0.36.0", "vllm"], capture_output=True, check=True
    )
    subprocess.run(["tar", "-xC", tmp_path], input=archive.stdout, check=True)
    ours = files_under(fork.engine / "vllm")

    def differing():
        patched = files_under(tmp_path / "vllm")
        return [path for path in ours.keys() | patched.keys() if ours.get(path) != patched.get(path)]

    assert differing() == [FILE.removeprefix("vllm/")]
    for name in (tmp_path / "exported/series").read_text().split():
        patch = ["patch", "-sp1", "-F0", "-d", tmp_path / "vllm", "-i", tmp_path / "exported" / name]
        subprocess.run(patch, check=True)
    shell.remark(f"The patched package against the fork's: {len(differing())} differing files.")
    assert differing() == []
    assert all(line in fork.read(FILE) for line in ("MAX_BLOCKS = 200", "MIN_BLOCKS = 1", "PAGE_SIZE = 32"))
    shell.compare_with(Path(__file__).with_name("week.txt"))
