"""Profiles and arms as people write them."""

import json
import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.fake_server import command
from vllm_fork.accept.arms import parse_arms
from vllm_fork.accept.profile import Profile, read_settings

PROFILE = """# For the H100.
model = "m"
args = '''
  --max-model-len 4096 \\
  # Don't compile.
  -cc '{"mode": 0}'  # It fails here.
'''

[env]
A = 1

[profiles.spec]
args = ["--seed", 3]
env = { B = "x" }
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_profile_reads_the_same_however_it_was_saved(tmp_path, encoding, end):
    (tmp_path / "p.toml").write_bytes(PROFILE.replace("\n", end).encode(encoding))
    args = ("--max-model-len", "4096", "-cc", '{"mode": 0}', "--seed", "3")
    assert read_settings(tmp_path / "p.toml").profiles == (Profile("spec", "m", args, {"A": "1", "B": "x"}),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("model = ", "not valid TOML"),
        ("modle = 'm'", "Did you mean model?"),
        ("format = 2", "format 2"),
        ("args = 3", "args must be a list"),
        ("args = '\"open'", "quotes closed"),
        ("env = { A = true }", "env.A must be text"),
        ("traffic = { rounds = 0 }", "traffic.rounds must be a whole number"),
        ("traffic = { size = 'huge' }", "full, medium, light"),
        ("traffic = { without = ['x'] }", "min-p"),
        ("tolerance = { throughput = nan }", "tolerance.throughput"),
        ("tolerance = { throughput = 5 }", 'such as "5%"'),
        ("[profiles.'../x']", "named with letters"),
        ("[profiles.x]\nnote = ''", "profiles.x.note"),
        ("require = ['speed']", "no check 'speed'"),
        ("[loads]\nrequests = 1", "each headed [[loads]]"),
        ("loads = [1]", "each headed [[loads]]"),
        ("[[loads]]\nshared = 9", "loads[1].requests must be given"),
        ("[[loads]]\nrequests = 2\nshard = 9", "Did you mean shared?"),
        ("[[loads]]\nrequests = 2\ntarget = '3x'", "loads[1].target must be a number"),
        ("[[loads]]\nrequests = 500\ngroups = 2", "at most 512"),
        ("[[loads]]\nrequests = 500\nshared = 1000000", "few enough"),
        ("loads = [{ requests = 2 }, { requests = 2, tokens = 9 }]", "loads[2].name"),
        ("matrix = 1", "matrix must be a table"),
    ],
)
def test_a_wrong_profile_is_refused(run, tmp_path, text, words):
    (tmp_path / "p.toml").write_text(text)
    result = run("accept", command(), command(), "--profile", "p.toml", "-o", "out")
    assert (result.code, words in result.err) == (2, True), result.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "two arms"),
        (["frok"], "frok is not an arm"),
        (["localhost:8000"], "http://"),
        (["http://me:pw@127.0.0.1"], "cannot hold a login"),
        (["http://127.0.0.1:port"], "not a valid URL"),
        (["ftp://127.0.0.1"], "not the URL of a server"),
        (["missing.whl"], "missing.whl is missing"),
        (["true && true"], "no shell"),
        (["true 'open"], "Close its quotes"),
        (["A=1"], "empty"),
        (["true", "--names", "x,x"], "two different names"),
        (["true", "--names", "old build,new"], "letters, digits"),
        (["true", "--at-once", "9"], "the number of boots"),
        (["true", "--pick", "spec"], "The profiles are: default"),
        (["true", "--boots", "0"], "--boots"),
        (["true", "--timeout", "nan"], "--timeout"),
        (["true", "--only", "speed"], "throughput"),
        (["true", "--only", "boot", "--skip", "boot"], "No check is left"),
        (["--merge", "--boots", "2"], "takes no --boots"),
        (["--merge"], "true is missing"),
    ],
)
def test_a_wrong_command_line_is_refused(run, tmp_path, words, said):
    result = run("accept", "true", *words, "-o", "out")
    assert (result.code, said in result.err) == (2, True), result.err
    assert not (tmp_path / "out").exists()


def test_a_commands_python_is_found_only_where_it_is_evident(tmp_path):
    for name in ("python3", "vllm", "wrapper"):
        (tmp_path / name).write_text("#!/opt/env/bin/python3.12\n")
        (tmp_path / name).chmod(0o755)

    def python(text):
        return parse_arms([f"PATH={tmp_path} {text}"] * 2, [], [])[0].python

    assert python("python3 -m vllm.entrypoints.cli.main serve") == (str(tmp_path / "python3"),)
    assert python("vllm serve") == ("/opt/env/bin/python3.12",)
    assert python("python3 server.py") is python("wrapper vllm serve") is None


def test_a_tolerance_may_be_a_percentage(tmp_path):
    (tmp_path / "p.toml").write_text('tolerance = { throughput = "2.5 %", boot = "150%", latency = 0.1 }')
    found = read_settings(tmp_path / "p.toml").tolerance
    assert (found["throughput"], found["boot"], found["latency"]) == (0.025, 1.5, 0.1)


@given(st.lists(st.text("a#'\" \\é")))
def test_quoted_words_come_back_whole_between_comments(words):
    with tempfile.TemporaryDirectory() as folder:
        line = "# It's first.\n" + "".join(f"{shlex.quote(word)} # Why.\n" for word in words) + "a#b"
        (file := Path(folder, "p.toml")).write_text(f"args = {json.dumps(line)}")
        assert read_settings(file).shared.args == (*words, "a#b")


def test_the_benchmark_profile_reads():
    serving, pool = read_settings(Path(__file__).parents[2] / "benchmarks/gpu.toml").profiles
    assert serving.args[: len(pool.args) + 1] == (*pool.args, "--gpu-memory-utilization")
