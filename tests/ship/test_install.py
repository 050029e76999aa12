"""The tool away from its checkout: installed, and run by the scheduled workflow."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.machine import isolate
from support.releases import STOCK, A, changed
from support.workspace import PORT_PY, Result, Workspace, files_under, git
from vllm_fork.packages.uv import run_uv

HOME = Path(__file__).resolve().parents[2]
DRY_RUN = HOME / ".github/workflows/dry-run.sh"


class Installed(Workspace):
    program = None

    def __call__(self, *words, code=0):
        variables = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
        command = [*self.program, "-C", self.root, *words]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return Result(done.returncode, done.stdout, done.stderr)


def tagged_copy(folder):
    """The files as they are now, committed or not."""
    for part in (PORT_PY.parent / "vllm_fork", HOME / "docker", HOME / "requirements"):
        shutil.copytree(part, folder / part.relative_to(HOME), ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(HOME / name, folder)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "The tool")
    git(folder, "tag", "v9.8.7")
    return folder


@pytest.mark.real
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_installed_tool_starts_ports_scans_and_publishes(real_cache, monkeypatch, tmp_path, route):
    checkout, venv = tagged_copy(tmp_path / "checkout"), tmp_path / "venv"
    wanted = f"git+{checkout.as_uri()}"
    if route == "wheel":
        run_uv(["build", "-q", "--python", sys.executable, "-o", tmp_path / "dist", checkout])
        (wanted,) = tmp_path.glob("dist/vllm_fork-9.8.7-py3-none-any.whl")
    run_uv(["venv", "-q", "--no-project", "--python", sys.executable, venv])
    run_uv(["pip", "install", "-q", "--python", venv / "bin/python", wanted])
    shutil.rmtree(checkout)

    fork = Installed(tmp_path / "fork", isolate(monkeypatch, tmp_path))
    fork.program = [venv / "bin/vllm-fork"]
    assert fork("--version").out == "vllm-fork 9.8.7\n"
    fork.start(STOCK, changed(("def health", "def ping")))
    fork.topic("mine", A, "limit = 10", "limit = 11")
    assert fork("v2.0", "--json").outcomes == {"mine": "unchanged"}
    assert fork.read(A) == changed(("def health", "def ping"), ("limit = 10", "limit = 11"))[A]
    (tmp_path / "plugin.py").write_text("from vllm.a import health\n")
    (finding,) = fork("scan", "plugin.py", "--old", "v1.0", "--json", code=1).json["findings"]
    assert (finding["path"], finding["line"]) == ("plugin.py", 1)

    fork("publish", "published")
    shutil.rmtree(venv)
    published = Installed(tmp_path / "published", fork.index)
    published.program = [sys.executable, published.root / "tools/rebase/port.py"]
    assert files_under(published.root / "tools/rebase/docker") == files_under(HOME / "docker")
    assert published("v1.0", "--json").outcomes == {"fork-tooling": "unchanged", "mine": "unchanged"}


@pytest.mark.skipif(PORT_PY.parent == HOME, reason="the standalone fork has no workflows of ours")
@pytest.mark.parametrize(
    ("latest", "code", "expected"),
    [
        ("limit = 10", 0, "    v1.0 -> v2.0: 1 unchanged\n"),
        ("limit = 20", 3, "    Stop at mine: ``` <img src=x> ::error::$(id)\n"),
        (None, 2, "    error: "),
    ],
)
def test_the_scheduled_dry_run_always_reports(fork, tmp_path, monkeypatch, latest, code, expected):
    fork.start(STOCK, changed(("limit = 10", latest or ""), ("'up'", "'ok'")))
    fork.edit(A, "limit = 10", "limit = 11")
    fork.git("commit", "-qam", "``` <img src=x> ::error::$(id)\n\nTopic: mine")
    fork("save")
    runner = fork.clone("runner")
    if latest is None:
        (runner.root / "topics/mine.patch").unlink()
    before, summary = runner.files(), tmp_path / "summary.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    done = subprocess.run([DRY_RUN, "-C", runner.root], capture_output=True, text=True)
    assert (done.returncode, runner.files()) == (code, before)
    heading, verdict, report = summary.read_text().split("\n\n", 2)
    assert (heading, done.stdout + done.stderr) == ("## Dry run of the latest release", f"{verdict}\n")
    assert expected in report
    assert all(line.startswith("    ") for line in report.splitlines())
