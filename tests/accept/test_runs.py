"""What is written: runs, merging them, the report, and the link from the port record."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

from support.fake_server import command
from support.workspace import PORT_PY, files_under
from vllm_fork.errors import CannotRun

ONLY = ("--only", "kv-pool,greedy-text")


def run_file(accepted):
    return accepted.folder / accepted.result.json["runs"][0]


def statuses(result):
    return {check["name"]: check["status"] for check in result.json["checks"]}


def test_runs_of_one_boot_add_up_and_a_copy_counts_once(accept, url, run, tmp_path):
    arms = url(), url("small-pool")
    first, second = (run_file(accept(*arms, *ONLY, into=name)) for name in ("first", "second"))
    copy = shutil.copy(first, tmp_path / "copy.json")
    twice = run("accept", "--merge", first, copy, first.parent, "-o", "twice", "--json")
    assert (twice.code, statuses(twice)["kv-pool"]) == (0, "no-claim")
    both = run("accept", "--merge", second, first, "-o", "both", "--json")
    assert (both.code, statuses(both)["kv-pool"]) == (1, "fail")
    before = files_under(tmp_path / "both")
    assert sorted(before) == sorted(["checks.json", "report.md", first.name, second.name])
    run("accept", "--merge", "both", "-o", "both")
    assert files_under(tmp_path / "both") == before


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda run: run["host"].update(cards=["H200"]), "differ in the hardware"),
        (lambda run: run["arms"].reverse(), "differ in arm A"),
        (lambda run: run["arms"][1].update(code="1234"), "the code of arm B"),
        (lambda run: run["profiles"][0].update(digest="0"), "the profile default"),
        (lambda run: run["profiles"][0]["traffic"].update(tokens=9), "the traffic"),
        (lambda run: run["visits"][0]["steps"]["facts"]["data"].update(version="2"), "what arm A serves"),
        (lambda run: run.update(format=2), "format 2"),
        (lambda run: run.update(id="../up"), "damaged"),
        (lambda run: run.pop("visits"), "damaged: $ lacks 'visits'"),
        (
            lambda run: run["visits"][1]["steps"]["boot"].update(failed="0"),
            "$.visits[1].steps.boot.failed is str",
        ),
        (lambda run: run["arms"][0].update(code=7), "$.arms[0].code is int, and should be str"),
        (lambda run: run["visits"][0]["steps"]["greedy-text"].update(data=[1]), "damaged"),
    ],
)
def test_runs_that_do_not_belong_together_are_refused(accept, url, run, tmp_path, edit, words):
    first = run_file(accept(url(), url(), *ONLY))
    edit(other := json.loads(first.read_text()) | {"id": "other"})
    (tmp_path / "other.json").write_text(json.dumps(other))
    result = run("accept", "--merge", first, "other.json", "-o", "merged")
    assert (result.code, words in result.err) == (2, True), result.err
    assert not (tmp_path / "merged").exists()


def test_a_cold_boot_does_not_widen_the_spread_of_warm_ones(accept, run):
    file = run_file(accept(command(), command(), "--only", "boot-time", boots=3))
    measured = json.loads(file.read_text())
    seconds = [130, 45, 46], [120, 26, 27]
    for visit in measured["visits"]:
        assert visit["cold"] == (visit["boot"] == 0)
        boot = visit["steps"]["boot"]["data"]
        boot.update(dict.fromkeys(boot, seconds[visit["arm"]][visit["boot"]]))
    file.write_text(json.dumps(measured))
    check = run("accept", "--merge", file, "-o", "out", "--json").json["checks"][1]
    found = {figure["label"]: (figure["a"], figure["b"], figure["status"]) for figure in check["figures"]}
    assert found["to first answer, cold"] == (130, 120, "no-claim")
    assert (found["to first answer, warm"], check["status"]) == ((45.5, 26.5, "pass"), "pass")


def test_slots_with_other_profiles_and_checks_merge_into_one_report(accept, run):
    profiles, arms = "[profiles.plain]\n[profiles.spec]\nargs = '--trait speculates'", [command(), command()]
    for name, only in (("plain", "image,throughput"), ("plain", "throughput"), ("spec", "tokens-per-step")):
        accept(*arms, "--pick", name, "--only", only, profile=profiles)
    accepted = accept(*arms, "--only", "matrix")
    merged = run("accept", "--merge", "out", "-o", "out", "--json")
    assert {name for name, status in statuses(merged).items() if status != "unproven"} == {
        *("plain/boot", "plain/requests", "plain/image", "plain/throughput"),
        *("spec/boot", "spec/requests", "spec/tokens-per-step"),
    }
    assert {check.get("profile") for check in merged.json["checks"]} == {"plain", "spec", None}
    assert "| Profile `spec` | Status |" in accepted.report and "2 boots of A" in accepted.report


def test_other_code_behind_the_same_command_is_another_arm(accept, run, tmp_path):
    (source := tmp_path / "tree/vllm/__init__.py").parent.mkdir(parents=True)
    for name in ("first", "second"):
        source.write_text(f"# {name}")
        accept(command(), f"PYTHONPATH=tree {command()}", "--only", "boot", into=name)
    assert "the code of arm B" in run("accept", "--merge", "first", "second", "-o", "both").err


def test_plots_are_drawn_where_matplotlib_is_at_hand(accept, run, monkeypatch):
    accepted = accept(command(), command(), "--only", "throughput,token-gaps,boot-time,first-request")

    def offline(_):
        raise CannotRun("No index.", "")

    with monkeypatch.context() as patched:
        patched.setattr("vllm_fork.accept.plots.require", offline)
        run("accept", "--merge", "out", "-o", "out")
    assert "There are no plots" in accepted.report and not list(accepted.folder.glob("*.png"))
    run("accept", "--merge", "out", "-o", "out")
    for name in ("speed.png", "start.png"):
        assert f"]({name})" in accepted.report
        assert (accepted.folder / name).read_bytes().startswith(b"\x89PNG")


def test_the_record_links_a_report_from_elsewhere_and_keeps_the_link(fork, url):
    fork.start({"vllm/a.py": "a = 1\n"}, {"vllm/a.py": "a = 2\n"})
    fork("v2.0")
    page, before = fork.root / "ports/v2.0.md", (fork.root / "ports/v2.0.md").read_text()
    fork("accept", url(), url(), *ONLY, "--names", "old,new", "-o", "elsewhere")
    assert page.read_text() == before
    fork("accept", "--merge", "elsewhere")
    link = "## Acceptance\n\n- [old-new-running-servers](accept/v2.0/old-new-running-servers/report.md)\n"
    assert page.read_text() == f"{before}\n{link}"
    assert (fork.root / "ports/accept/v2.0/old-new-running-servers/report.md").exists()
    fork("v1.0")
    fork("v2.0")
    assert page.read_text().count(link) == 1
    assert "Acceptance" not in (fork.root / "ports/v1.0.md").read_text()


def test_a_later_run_leaves_an_earlier_report_alone(fork, url):
    fork.start({"vllm/a.py": "a = 1\n"})
    words, parent = (
        ["accept", url(), url(), "--boots", 1, "--no-plots", "--only"],
        fork.root / "ports/accept/v1.0",
    )
    fork(*words, "image")
    before = files_under(first := parent / "a-b-running-servers")
    fork(*words, "kv-pool")
    fork("accept", "--merge", second := parent / "a-b-running-servers-2", "--no-plots")
    fork("accept", command(), command(), "--only", "matrix", code=4)
    assert files_under(first) == before
    assert set(parent.iterdir()) == {first, second, parent / "a-b-settings-only"}
    fork("accept", "--merge", first, second, "--no-plots")
    assert len(json.loads((first / "checks.json").read_text())["runs"]) == 2


def test_a_run_that_proves_nothing_is_no_success(run, url):
    result = run("accept", url(), url(), "--only", "matrix", "-o", "out")
    assert (result.code, "No check could run" in result.err) == (4, True)
    assert result.out.count("It was left out") == 1


def test_different_models_are_pointed_out(accept, url):
    accepted, words = accept(url(), url("renamed"), *ONLY), "A serves fake, and B serves other"
    assert words in accepted.report and words in accepted.result.err


def test_a_port_can_still_be_undone_after_it_failed_acceptance(fork, url):
    fork.start({"vllm/a.py": "a = 1\n"}, {"vllm/a.py": "a = 2\n"})
    fork("v2.0")
    fork("accept", url(), url("other-weights"), *ONLY, code=1)
    fork("undo")
    assert fork("status", "--json").json["pin"] == "v1.0"
    assert list(fork.root.glob("ports/accept/v2.0/*/report.md"))


def test_no_secret_and_no_home_folder_is_written(accept, url, monkeypatch, tmp_path):
    monkeypatch.setenv("OLD_KEY", "sk-right")
    monkeypatch.setenv("VLLM_API_KEY", "sk-wrong")
    launched = f"HF_TOKEN=hf_abc {command()} --api-key sk-own --tokenizer {tmp_path}/home/tokens"
    good = accept(url(key="sk-right"), launched, *ONLY, "--api-key-env", "OLD_KEY", into="good")
    bad = accept(url(key="sk-right"), url(), *ONLY, into="bad")
    assert good["greedy-text"]["status"] == "pass" and "~/tokens" in good.report
    assert "HTTP 401: Not Bearer ***" in bad.said("boot") and "--api-key-env" in bad.said("boot")
    for accepted in (good, bad):
        written = b"".join(files_under(accepted.folder).values()).decode() + accepted.result.out
        assert not [word for word in ("sk-right", "sk-wrong", "sk-own", "hf_abc") if word in written]
        assert f"{tmp_path}/home" not in written


def test_a_note_stays_text(accept, url):
    accepted = accept(url(), url(), *ONLY, profile='note = "Random <b>weights</b> | *no* FlashInfer"')
    assert "> Random &lt;b&gt;weights&lt;/b&gt; | \\*no\\* FlashInfer" in accepted.report


@pytest.mark.parametrize(
    ("note", "written"),
    [("# 2 cards", "\\# 2 cards"), ("- one", "\\- one"), ("12. May", "12\\. May"), ("1.5 GB", "1.5 GB")],
)
def test_a_note_begins_no_heading_or_list(accept, url, note, written):
    assert f"\n> {written}\n" in accept(url(), url(), "--only", "boot", profile=f"note = {note!r}").report


def test_raw_runs_stay_out_of_git_and_a_clone_keeps_its_report(fork, url):
    fork.start({"vllm/a.py": "a = 1\n"})
    words = ["accept", url(), url(), "--boots", 1, "--no-plots", "--only", "boot"]
    fork(*words)
    first = fork.root / "ports/accept/v1.0/a-b-running-servers"
    subprocess.run(["git", "init", "-q"], cwd=fork.root, check=True)
    subprocess.run(["git", "clean", "-qfX", "ports"], cwd=fork.root, check=True)
    before = files_under(first)
    assert sorted(before) == ["checks.json", "report.md"]
    fork(*words)
    assert files_under(first) == before


def test_a_run_from_before_there_were_loads_still_opens(accept, url, run):
    file = run_file(accept(url(), url(), *ONLY))
    stored = json.loads(file.read_text())
    del stored["loads"], stored["at_once"]
    file.write_text(json.dumps(stored))
    assert statuses(run("accept", "--merge", file, "-o", "out", "--json"))["greedy-text"] == "pass"


def test_a_url_where_nothing_listens_fails(accept, url):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        accepted = accept(url(), f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert "no connection" in accepted.said("boot")
    assert not accepted.having("pass")


def test_measuring_needs_no_fork_no_git_and_no_library(url, tmp_path):
    tool = shutil.copytree(PORT_PY.parent / "vllm_fork", tmp_path / "a/b/c/vllm_fork").parent
    words = [sys.executable, "-S", "-m", "vllm_fork", "accept", url(), command(), *ONLY, "--boots", "1"]
    variables = {"PYTHONPATH": str(tool), "PATH": "", "HOME": str(tmp_path)}
    done = subprocess.run(words, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Still unproven:" in done.stdout
    assert (tmp_path / "accept/a-b-cpu/report.md").exists()


def test_with_only_the_matrix_the_other_checks_are_said_to_be_left_out(accept):
    assert "left out" in accept(command(), command(), "--only", "matrix").said("burst")
