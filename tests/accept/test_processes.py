"""How servers are started, and that none is ever left."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.fake_server import command
from support.workspace import PORT_PY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="orphans are adopted on Linux only")


def launches(journal):
    return [json.loads(line) for line in journal.read_text().splitlines()]


def survivors(journal):
    return [pid for launch in launches(journal) for pid in launch["pids"] if Path(f"/proc/{pid}").exists()]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "journal"


@pytest.mark.parametrize("trait", ["healthy", "no-boot", "crashes"])
def test_a_worker_that_left_the_group_is_ended_too(accept, journal, trait):
    arm = command("leaves-a-worker", trait, journal=journal)
    accept(arm, arm, "--only", "seeded-text", "--together")
    assert [len(launch["pids"]) for launch in launches(journal)] == [2, 2]
    assert survivors(journal) == []


def test_a_server_that_is_never_ready_and_ignores_sigterm_is_ended(accept, url, journal):
    arm = command("never-ready", "deaf", journal=journal)
    accepted = accept(url(), arm, "--only", "boot", profile="boot_timeout = 3")
    assert "not ready after 3 s" in accepted.said("boot")
    assert survivors(journal) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_no_server_and_keeps_the_finished_boots(run, journal, tmp_path, number):
    arms = [command(*traits, "leaves-a-worker", journal=journal) for traits in ([], ["hangs"])]
    (scratch := tmp_path / "scratch").mkdir()
    process = subprocess.Popen(
        [sys.executable, PORT_PY, "accept", *arms, "--only", "seeded-text", "--logs", "logs", "-o", "out"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)],
    )
    try:
        log = tmp_path / "logs/B-default-1.log"
        wait_for(lambda: log.exists() and "hanging" in log.read_text())
        assert len(survivors(journal)) == 2
    finally:
        os.killpg(process.pid, number)
    said = process.communicate()[1]
    if number == signal.SIGKILL:
        wait_for(lambda: not survivors(journal) and not any(scratch.iterdir()))
    else:
        assert (process.returncode, survivors(journal), list(scratch.iterdir())) == (130, [], [])
        assert "--merge" in said and "Traceback" not in said
    checks = run("accept", "--merge", "out", "-o", "out", "--json").json["checks"]
    assert {check["name"]: check["status"] for check in checks}["seeded-text"] == "unproven"
    assert "(interrupted)" in (tmp_path / "out/report.md").read_text()
    visits = json.loads(next(tmp_path.glob("out/run-*.json")).read_text())["visits"]
    assert len(visits[0]["steps"]["seeded-text"]["data"]) == 4


@pytest.mark.parametrize("cold", [False, True])
def test_arms_alternate_on_loopback_with_caches_of_their_own(accept, journal, cold):
    arms = [f"SIDE={side} {command(journal=journal)} serve --own '$HOME'" for side in "ab"]
    profile = f"""model = "m"
        args = ["-cc", '{{"mode": 0}}']
        cold_kernel_cache = {str(cold).lower()}
        env = {{ SIDE = "neither", WORK = "{{scratch}}/x" }}"""
    accept(*arms, "--only", "boot", profile=profile, boots=2)
    found = launches(journal)
    assert [launch["env"]["SIDE"] for launch in found] == ["a", "b", "b", "a"]
    assert found[0]["words"] == ["serve", "m", "-cc", '{"mode": 0}', "--own", "$HOME", "--host", "127.0.0.1"]
    assert {(x["env"]["VLLM_NO_USAGE_STATS"], x["env"]["VLLM_HOST_IP"]) for x in found} == {
        ("1", "127.0.0.1")
    }
    caches = [launch["env"]["TRITON_CACHE_DIR"] for launch in found]
    assert [caches.index(cache) for cache in caches] == ([0, 1, 2, 3] if cold else [0, 1, 1, 0])
    assert len({launch["env"]["WORK"] for launch in found}) == 4


def test_a_complete_command_gets_only_its_port(accept, journal):
    arm = command(journal=journal) + " --port {port}"
    assert accept(arm, arm, "--only", "boot", "--model", "m")["boot"]["status"] == "pass"
    assert [launch["words"] for launch in launches(journal)] == [[], []]
