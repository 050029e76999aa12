import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.drift_cases import write_files
from vllm_fork.drift.sarif import line_hashes
from vllm_fork.git.repo import Repo

OLD = {
    "vllm/api.py": "def call(a):\n    pass\n\n\ndef use():\n    call(1)\n",
    "vllm/envs.py": "VLLM_A: int\n",
}
NEW = {"vllm/api.py": "def call(a, b):\n    pass\n\n\ndef use():\n    call(1, 2)\n", "vllm/envs.py": ""}
CALLER = "from vllm.api import call\n\ncall(1)\n"


@pytest.fixture
def scan(fork, run, tmp_path, monkeypatch):
    """Scans plugin/ with no fork around it."""
    fork.release("1.0", OLD)
    fork.release("2.0", NEW)
    monkeypatch.chdir(tmp_path)

    def scan(files, *words, new="v2.0"):
        return run("scan", write_files(tmp_path / "plugin", files), "--old", "v1.0", "--new", new, *words)

    return scan


def test_findings_are_grouped_by_cause_with_both_forms_and_the_fix(scan):
    result = scan({"a.py": CALLER, "sub/b.py": CALLER + "unknown.thing\n"})
    assert result.code == 1
    assert result.out == (
        "vllm.api.call\n"
        "  a.py:3: error: call now requires b. [call-signature]\n"
        "  sub/b.py:3: error: call now requires b. [call-signature]\n"
        "    old: call(a)\n"
        "    new: call(a, b)\n"
        "    fix: pass b\n"
        "\n"
        "v1.0 to v2.0: 2 errors, 0 warnings. 4 references checked.\n"
    )


def test_warnings_alone_exit_zero(scan):
    result = scan({"run.sh": "echo $VLLM_A\n"}, "--json")
    assert (result.code, [finding["severity"] for finding in result.json["findings"]]) == (0, ["warning"])


def test_the_same_release_gives_no_finding_at_all(scan):
    assert scan({"a.py": CALLER, "bad.py": "def ("}, "--json", new="1.0").json["findings"] == []


def test_scanned_code_never_runs(scan, tmp_path):
    scan({"__init__.py": f"open({str(tmp_path / 'ran')!r}, 'w')\n"})
    assert not (tmp_path / "ran").exists()


def test_a_second_scan_sees_an_edit(scan):
    assert [scan({"a.py": text}).code for text in (CALLER, CALLER, CALLER.replace("1", "1, 2"))] == [1, 1, 0]


def test_a_damaged_cache_entry_is_scanned_again(scan, tmp_path):
    first = scan({"a.py": CALLER})
    (entry,) = tmp_path.rglob("scans/*")
    entry.write_text("[1,")
    assert scan({}).out == first.out


@pytest.mark.parametrize(
    "content",
    [b"\0\xff\xfe", b"x = " + b"(" * 5000, b"x = a" + b".b" * 1_000_000, b"#" * (5 << 20)],
    ids=["binary", "brackets", "chain", "huge"],
)
def test_a_hopeless_file_is_reported_and_the_scan_goes_on(scan, content):
    findings = scan({"a.py": content, "b.py": CALLER}, "--json").json["findings"]
    assert [(each["path"], each["rule"]) for each in findings] == [
        ("a.py", "unparsable"),
        ("b.py", "call-signature"),
    ]


def test_cycles_of_imports_and_bases_end(scan):
    files = {
        "a.py": "from b import *\nclass A(B): x = y = x\n",
        "b.py": "from a import *\nclass B(A): ...\nB().x.y\n",
    }
    assert scan(files).code == 0


def test_a_baseline_survives_moved_lines_and_lets_new_findings_through(scan):
    assert scan({"a.py": CALLER}, "--write-baseline", "known.json").code == 0
    assert scan({"a.py": "\n\n" + CALLER}, "--baseline", "known.json").code == 0
    report = scan({"a.py": CALLER + "call(2)\n"}, "--baseline", "known.json", "--json").json
    assert ([finding["line"] for finding in report["findings"]], report["accepted"]) == ([4], 1)


@pytest.mark.parametrize(
    ("written_for", "scanned"), [(".", "plugin"), ("plugin", "."), ("plugin", "plugin/a.py")]
)
def test_a_baseline_holds_for_a_wider_or_narrower_scan(scan, run, written_for, scanned):
    scan({"a.py": CALLER})
    releases = "--old", "v1.0", "--new", "v2.0"
    assert run("scan", written_for, *releases, "--write-baseline", "known.json").code == 0
    assert run("scan", scanned, *releases, "--baseline", "known.json", "--json").json["accepted"] == 1


def test_a_baseline_that_was_moved_still_holds(scan, tmp_path):
    scan({"a.py": CALLER}, "--write-baseline", "known.json")
    (tmp_path / "known.json").rename(tmp_path / "plugin/known.json")
    assert scan({}, "--baseline", "plugin/known.json").code == 0


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 1}', '{"format": 1, "accepted": [3]}', '{"format": 9}']
)
def test_a_bad_baseline_is_named(scan, tmp_path, text):
    (tmp_path / "known.json").write_text(text)
    result = scan({"a.py": CALLER}, "--baseline", "known.json")
    assert result.code == 2 and "known.json" in result.err


def test_sarif(scan):
    (run,) = json.loads(scan({"a b.py": CALLER}, "--format", "sarif").out)["runs"]
    (result,) = run["results"]
    assert result["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "plugin/a%20b.py"},
        "region": {"startLine": 3, "startColumn": 1, "endLine": 3, "endColumn": 8},
    }
    assert result["partialFingerprints"]["primaryLocationLineHash"] == line_hashes(CALLER)[2]
    assert all(rule["help"]["text"] for rule in run["tool"]["driver"]["rules"])


def test_line_hashes_are_githubs():
    assert line_hashes("") == ["c129715d7a2bc9a3:1"]
    assert line_hashes(" a\nb\n  \t\tc\n d")[:2] == ["271789c17abda88f:1", "54703d4cd895b18:1"]


def test_a_step_summary_lists_what_annotations_cannot(scan, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    result = scan({"a.py": CALLER + "call(1)\n" * 11, "b.sh": "VLLM_A=1 run\n"}, "--format", "github")
    assert "VLLM_A" in result.out.split("\n")[1]
    assert (tmp_path / "summary.md").read_text().count("| error |") == 13


def test_a_line_break_in_a_name_starts_no_line(scan):
    assert "\n::error" not in scan({"a\n::error b.py": CALLER}).out


def test_a_baseline_replaces_no_other_file(scan, tmp_path):
    result = scan({"a.py": CALLER}, "--write-baseline", "plugin/a.py")
    assert (result.code, (tmp_path / "plugin/a.py").read_text()) == (2, CALLER)


def test_linked_folders_are_read_once(scan, tmp_path):
    write_files(tmp_path, {"elsewhere/a.py": CALLER, "plugin/own/b.py": CALLER})
    for link, target in {"shared": "../elsewhere", "again": "own", "own/up": "..", "top": ".."}.items():
        (tmp_path / "plugin" / link).symlink_to(target)
    assert [each["path"] for each in scan({}, "--json").json["findings"]] == ["own/b.py", "shared/a.py"]


@pytest.mark.parametrize(
    "glob", ["tests", "tests/", "tests/*", "plugin/tests/**", "**/test_*.py", "test_?.py"]
)
def test_exclude(scan, glob):
    report = scan({"a.py": CALLER, "tests/deep/test_a.py": CALLER}, "--exclude", glob, "--json").json
    assert [each["path"] for each in report["findings"]] == ["a.py"]


def test_several_new_releases(scan, fork):
    fork.release("1.5", OLD | {"vllm/envs.py": ""})
    report = scan({"a.py": CALLER, "b.sh": "VLLM_A=1 run\n"}, "--new", "v2.0", "--json", new="v1.5").json
    assert [each["releases"] for each in report["findings"]] == [["v2.0"], ["v1.5", "v2.0"]]


def test_outside_a_fork_there_is_no_pin_to_assume(scan, run):
    scan({"a.py": CALLER})
    result = run("scan", "plugin", "--new", "v2.0")
    assert result.code == 2 and "needs --old" in result.err


def test_a_git_ref_and_a_checkout(scan, tmp_path):
    clone = write_files(tmp_path / "clone", NEW | {"vllm/__init__.py": ""})
    repo = Repo.create(clone)
    repo.run("add", ".")
    repo.run("-c", "user.name=T", "-c", "user.email=t@example.invalid", "commit", "-qm", "New")
    write_files(clone, OLD)
    result = scan({"a.py": CALLER}, "--upstream", "clone", new="main")
    assert result.code == 1 and " to main@" in result.out
    assert scan({}, new="./clone").code == 0
    assert "--upstream" in scan({}, new="main").err


def test_settings_in_pyproject(scan, run, tmp_path):
    scan({"a.py": CALLER, "b.py": CALLER})
    settings = (
        '[tool.vllm-fork.scan]\npaths = ["plugin"]\nold = "v1.0"\nnew = "v2.0"\nexclude = ["plugin/b.py"]\n'
    )
    (tmp_path / "pyproject.toml").write_text(settings)
    assert [each["path"] for each in run("scan", "--json").json["findings"]] == ["a.py"]
    assert run("scan", "--new", "v1.0").code == 0
    (tmp_path / "pyproject.toml").write_text(settings + "exclud = []\n")
    result = run("scan")
    assert result.code == 2 and "exclud" in result.err


def test_annotations_keep_a_file_name_as_text(scan):
    assert scan({"a,b:%.py": CALLER}, "--format", "github").out == (
        "::error file=plugin/a%2Cb%3A%25.py,line=3,title=call-signature::"
        "call now requires b.%0Aold: call(a)%0Anew: call(a, b)%0Afix: pass b\n"
    )


def test_explain(run):
    assert "serve-flag" in run("scan", "--explain").out
    assert "refuses to start" in run("scan", "--explain", "serve-flag").out
    assert run("scan", "--explain", "nonsense").code == 2


def test_a_missing_path_is_named(run, tmp_path):
    result = run("scan", tmp_path / "absent", "--old", "v1.0", "--new", "v2.0")
    assert result.code == 2 and "absent" in result.err


def test_in_a_fork_before_during_and_after_a_port(fork, tmp_path):
    fork.start(OLD, NEW)
    fork.write("vllm/ours.py", CALLER)
    fork.commit("ours")
    fork("save")

    def found(*words):
        return [(each["path"], each["line"]) for each in fork(*words, "--json", code=None).json["findings"]]

    broken = [("vllm/ours.py", 3)]
    assert found("scan") == []
    assert found("scan", "--new", "v2.0") == broken
    assert found("scan", write_files(tmp_path / "plugin", {"a.py": CALLER}), "--new", "v2.0") == [("a.py", 3)]
    assert found("v2.0") == broken
    assert found("scan") == found("scan", "--old", "v1.0") == broken
    fork.edit("vllm/ours.py", "call(1)", "call(1, 2)")
    assert found("scan") == []


def test_a_package_keeps_its_name_behind_a_link(scan, tmp_path):
    files = {"__init__.py": "from vllm.api import call\n", "a.py": "from acme import call\n\ncall(1)\n"}
    (tmp_path / "plugin").symlink_to(write_files(tmp_path / "acme", files))
    assert [finding["path"] for finding in scan({}, "--json").json["findings"]] == ["a.py"]


def test_the_actions_script(scan, tmp_path):
    scan({"a b.py": CALLER, "skipped.py": CALLER})
    root = Path(__file__).parents[2]
    step = yaml.safe_load((root / "action.yml").read_text())["runs"]["steps"][-1]
    variables = {name: "" for name in step["env"] if name.startswith("SCAN_")} | {
        "PYTHON": sys.executable,
        "GITHUB_ACTION_PATH": str(root),
        "SCAN_PATHS": "plugin\n",
        "SCAN_OLD": "v1.0",
        "SCAN_NEW": "v1.0\nv2.0\n",
        "SCAN_EXCLUDE": "skip*\n$(touch ran)",
        "SCAN_SARIF": "drift.sarif",
    }
    argv = ["bash", "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(argv, env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("::error file=plugin/a b.py")) == (1, 1)
    assert len(json.loads((tmp_path / "drift.sarif").read_text())["runs"][0]["results"]) == 1
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("version", "code"), [("2.0", 1), ("2.0+cpu", 1), ("1.2", 0), ("2.0.dev4+g1a", 0)])
def test_an_installed_release_decides_version_checks_by_its_version(scan, tmp_path, version, code):
    built = {"vllm/__init__.py": "", "vllm/_version.py": f"__version__ = version = '{version}'\n"}
    write_files(tmp_path / "site", NEW | built)
    guarded = 'import vllm.api\n\nif vllm.__version__ >= "1.5":\n    vllm.api.call(1)\n'
    assert scan({"a.py": guarded}, new="./site").code == code
