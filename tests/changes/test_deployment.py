"""The user's deployment files, in `changes` and in a port's record."""

import json

import pytest

from support.operator_release import BASE, edited
from support.workspace import call, source

NEXT = edited(
    ('parser.add_argument("--swap-space", **cache["swap_space"])', "pass"),
    ('"fp8", "int8"', '"fp8"'),
    ("tokens: int = 3", "tokens: int = 5"),
    ('"VLLM_FAST", "0"', '"VLLM_FAST", "1"'),
    ("vllm:prompt_tokens", "vllm:input_tokens"),
    ("int = 17", "int = 20"),
    ("/jobs/", "/tasks/"),
    ("2.13.0", "2.14.0"),
)
LAUNCH = source("""
    export VLLM_FAST=0
    # vllm serve --swap-space 1
    vllm serve m --kv-cache-dtype fp8 \\
      --swap_space=4 \\
      -sc '{"method": "ngram"}' \\
      --kv-transfer-config '{"kv_connector": "NixlConnector"}'
    curl localhost:8000/v1/jobs/$ID
""")


@pytest.fixture
def deployed(fork):
    fork.start(BASE, NEXT)
    (fork.root / "deploy").mkdir()
    (fork.root / "deploy/run.sh").write_bytes(b"\xef\xbb\xbf" + LAUNCH.replace("\n", "\r\n").encode())
    (fork.root / "deploy/board.json").write_text('{"expr": "rate(vllm:prompt_tokens_total[1m])"}')
    name_files(fork, '["deploy"]')
    return fork


def name_files(fork, value):
    config = fork.root / "fork.toml"
    config.write_text(config.read_text().partition("[deployment]")[0] + f"[deployment]\nfiles = {value}\n")


def test_the_report_leads_with_what_touches_the_files(deployed):
    screen = deployed("changes", "1.0", "2.0", code=1).out
    assert screen.partition("\n\n")[2] == source("""
        In your deployment files
          deploy/run.sh:4: Flag --swap-space: removed.
          deploy/run.sh:7: Route /v1/jobs/{job_id}: removed.
          deploy/board.json:1: Metric vllm:prompt_tokens: removed.
          deploy/run.sh:6: Protocol NIXL_CONNECTOR_VERSION: 17 to 20 (in vllm/nixl.py).
          deploy/run.sh:5: Config key --speculative-config.tokens: default 3 to 5.

        Choices removed
          Flag --kv-cache-dtype: loses int8.

        New defaults
          Variable VLLM_FAST: default false to true.

        Dependencies
          Dependency torch (cuda): ==2.13.0 to ==2.14.0.

        Added
          Routes: /v1/tasks/{job_id}.
          Metrics: vllm:input_tokens.
    """)


def test_a_port_scans_the_files_and_clears_the_error_once_they_are_fixed(deployed):
    port = deployed("v2.0", "--json", code=1).json
    assert [(f["path"], f["line"]) for f in port["deployment"]["findings"]] == [("deploy/run.sh", 4)]
    assert port["findings"] == []
    page = (deployed.root / "ports/v2.0.md").read_text()
    assert "Not ready: 1 error" in page
    assert "## For operators\n\n- `deploy/run.sh:4`: Flag `--swap-space`: removed.\n" in page
    assert 'files = ["deploy"]' in (deployed.root / "fork.toml").read_text()

    deployed("v2.0", code=1)
    (deployed.root / "deploy/run.sh").write_text(LAUNCH.replace("--swap_space=4", ""))
    deployed("v2.0")
    assert "Not ready" not in (deployed.root / "ports/v2.0.md").read_text()
    record = json.loads((deployed.root / "ports/v2.0.json").read_text())
    assert (record["old"], len(record["changes"])) == ("v1.0", len(port["changes"]))


@pytest.mark.parametrize("value", ['["gone/*.yaml"]', '"deploy"', "[1]", '[""]', '["a\\u0000"]'])
def test_a_wrong_list_is_refused_and_nothing_changes(deployed, value):
    name_files(deployed, value)
    before = deployed.state()
    assert "deployment" in deployed("v2.0", code=2).err
    assert deployed.state() == before


def test_files_can_be_named_on_the_command_line(deployed, monkeypatch):
    monkeypatch.chdir(deployed.root / "deploy")
    (deployed.root / "deploy/serve [1].yaml").write_text("kv-cache-dtype: int8\n")
    report = deployed("changes", "1.0", "2.0", "--deployment", "serve [1].yaml", "--json", code=1).json
    assert [(c["name"], c["touches"]) for c in report["changes"] if "touches" in c] == [
        ("--kv-cache-dtype", ["serve [1].yaml:1"])
    ]


def test_a_removed_parser_is_an_error_and_a_lost_choice_counts_only_where_it_is_used(fork):
    fork.start(BASE, edited(('"hermes"', '"qwen"'), ('"fp8", "int8"', '"fp8"')))
    launch = "vllm serve m --dtype int8 --kv-cache-dtype fp8 \\\n --tool-call-parser hermes\n"
    (fork.root / "run.sh").write_text(launch)
    name_files(fork, '["*.sh"]')
    report = fork("changes", "1.0", "2.0", "--json", code=1).json
    assert [(f["symbol"], f["line"]) for f in report["deployment"]["findings"]] == [("hermes", 2)]
    assert [c["name"] for c in report["changes"] if "touches" in c] == ["hermes"]


def test_a_value_that_a_flag_now_refuses_is_an_error_and_the_port_counts_it(deployed):
    deployed.topic("key", "vllm/entrypoints/cli_args.py", "= None", '= "key"')
    launch = "vllm serve m --kv-cache-dtype int8"
    (deployed.root / "deploy/run.sh").write_text(f"{launch}\n{launch}  # drift: ignore\n")
    screen = deployed("v2.0", code=1).out
    assert screen.count("deploy/run.sh:1: error: --kv-cache-dtype no longer takes int8.") == 1
    assert "In all, 1 finding." in screen


def test_a_wrong_fork_toml_does_not_turn_the_check_off(deployed, monkeypatch):
    name_files(deployed, '"deploy"')
    monkeypatch.chdir(deployed.root)
    done = call("changes", "1.0", "2.0")
    assert done.code == 2
    assert "wrong deployment.files" in done.err


def test_a_folder_with_nothing_to_read_is_refused(deployed):
    (deployed.root / "infra").mkdir()
    (deployed.root / "infra/main.tf").write_text('command = "vllm serve m --swap-space 4"\n')
    name_files(deployed, '["deploy", "infra"]')
    assert "no deployment file to read in 'infra'" in deployed("changes", "1.0", "2.0", code=2).err

    name_files(deployed, '["infra/*", "infra/main.tf"]')
    report = deployed("changes", "1.0", "2.0", "--json", code=1).json
    assert report["deployment"]["files"] == ["infra/main.tf"]


def test_what_goes_out_warns_of_the_last_ports_errors_until_they_are_fixed(deployed, tmp_path):
    deployed("2.0", code=1)
    warned = deployed("publish", tmp_path / "published").err
    assert "in your deployment files" in warned and "deploy/run.sh:4" in warned
    (deployed.root / "deploy/run.sh").write_text("vllm serve m\n")
    (deployed.root / "deploy/board.json").unlink()
    deployed("2.0")
    assert "deployment" not in deployed("publish", tmp_path / "published").err
