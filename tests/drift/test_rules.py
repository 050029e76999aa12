"""Every rule runs on every case, as a plugin and as a fork, and is silent where nothing changed."""

from pathlib import Path

import pytest

from support.drift_cases import Case, expected_in, forked, places
from vllm_fork.drift import scanner
from vllm_fork.drift.rules import RULES

CASES = {path.stem: Case.read(path) for path in sorted(Path(__file__).with_name("cases").glob("*.txt"))}
PLUGINS = [name for name, case in CASES.items() if case.plugin]


def check(findings, expected):
    assert places(findings) == sorted(expected)
    for finding in findings:
        words = expected[finding.path, finding.line, finding.severity, finding.rule]
        assert words in f"{finding.message} {finding.fix}"


@pytest.mark.parametrize("name", PLUGINS)
def test_as_a_plugin(name, store, tmp_path):
    check(CASES[name].scan_plugin(store, tmp_path).findings, expected_in(CASES[name].plugin))


@pytest.mark.parametrize("name", PLUGINS)
def test_the_focus_of_a_large_scan_hides_no_break(name, store, tmp_path, monkeypatch):
    def breaks():
        findings = CASES[name].scan_plugin(store, tmp_path).findings
        return [finding for finding in findings if finding.rule != "unparsable"]

    whole = breaks()
    monkeypatch.setattr(scanner, "_MIN_FOCUSED_CHARACTERS", 0)
    assert breaks() == whole


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("plugin_")])
def test_as_a_fork(name, store):
    check(CASES[name].scan_fork(store).findings, expected_in(forked(CASES[name].new) | CASES[name].plugin))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("side", ["old", "new"])
def test_silent_where_only_comments_changed(name, side, store, tmp_path):
    files = getattr(CASES[name], side)
    case = Case(files, {path: f"# A comment.\n{text}" for path, text in files.items()}, CASES[name].plugin)
    found = case.scan_plugin(store, tmp_path).findings + case.scan_fork(store).findings
    assert [finding for finding in found if finding.rule != "unparsable"] == []


@pytest.mark.parametrize("name", PLUGINS)
def test_line_ends_and_byte_order_marks_change_nothing(name, store, tmp_path):
    case = CASES[name]
    saved = {path: "\ufeff" + text.replace("\n", "\r\n") for path, text in case.plugin.items()}
    check(Case(case.old, case.new, saved).scan_plugin(store, tmp_path).findings, expected_in(case.plugin))


def test_every_rule_has_a_case_an_explanation_and_a_row_in_the_manual():
    shown = {key[3] for case in CASES.values() for key in expected_in(case.new | case.plugin)}
    manual = (Path(__file__).parents[2] / "docs/scan.md").read_text()
    shown.add("broken-import")  # It compares no releases. Its cases are in tests/backport.
    assert shown == {rule.name for rule in RULES}
    for rule in RULES:
        assert len(rule.explanation.split("\n\n")) > 1
        assert f"| `{rule.name}` |" in manual


def test_a_function_that_became_a_method_gets_no_import_fix(store, tmp_path):
    findings = CASES["plugin_moves"].scan_plugin(store, tmp_path).findings
    fixable = {each.symbol: bool(each.fixable) for each in findings if each.path == "public_homes.py"}
    assert fixable == {
        "vllm.attention.Attention": True,
        "vllm.attention.is_quantized": True,
        "vllm.attention.release": False,
    }
