"""This repository's own fork, built for real. VLLM_FORK_SLOW_TESTS=1 adds the CPU build and the image."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from support.live_server import LOOPBACK_ONLY, get, server
from support.workspace import Workspace, git
from vllm_fork.series.fork import Fork
from vllm_fork.ship.kernels import host_isa
from vllm_fork.upstream.wheels import official_wheel

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("real_cache")]

HOME = Path(__file__).resolve().parents[3]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "What is the capital of France?",
    "Write a Python function that adds two numbers.",
    "Name a fruit.",
]
SMALL_CACHE = ["--kv-cache-memory-bytes", "256M"]

TRANSFORMERS = """
import json, sys, torch, huggingface_hub, transformers
name, *prompts = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
texts = []
for prompt in prompts:
    chat = [{"role": "user", "content": prompt}]
    given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    tokens = model.generate(**given, do_sample=False, max_new_tokens=32)[0, given["input_ids"].shape[1] :]
    texts.append(tokenizer.decode(tokens, skip_special_tokens=True))
print(json.dumps([texts, huggingface_hub.hf_hub_download(name, "config.json", local_files_only=True)]))
"""
CLIENT = """
import json, sys, openai
from concurrent.futures import ThreadPoolExecutor
port, *prompts = sys.argv[1:]
direct = openai.DefaultHttpxClient(trust_env=False)
client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", http_client=direct)
model = client.models.list().data[0].id
def ask(prompt):
    chat = [{"role": "user", "content": prompt}]
    answer = client.chat.completions.create(model=model, messages=chat, temperature=0, max_tokens=32)
    return answer.choices[0].message.content
print(json.dumps(list(ThreadPoolExecutor(len(prompts)).map(ask, prompts))))
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A copy, so that work in the real engine/ is neither built nor disturbed."""
    fork, copy = Fork(HOME), Workspace(tmp_path_factory.mktemp("own") / "fork", None)
    if fork.standalone:
        git(fork.root, "clone", "-q", fork.root, copy.root)
        copy.engine = copy.root
    else:
        shutil.copytree(HOME / "topics", copy.root / "topics")
        shutil.copy(HOME / "fork.toml", copy.root)
    yield copy
    shutil.rmtree(copy.root)


def listing(wheel):
    """Each file's checksum, with the dist-info's version left out of its name."""
    with zipfile.ZipFile(wheel) as archive:
        assert archive.testzip() is None
        return {info.filename.rpartition(".dist-info")[2]: info.CRC for info in archive.infolist()}


def metadata_lines(wheel):
    with zipfile.ZipFile(wheel) as archive:
        [name] = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        return set(archive.read(name).decode().splitlines())


def test_the_default_wheel(own, tmp_path):
    result = own("wheel", "--json", "-o", tmp_path).json
    config, wheel = Fork.find(own.root).config, Path(result["wheel"])
    official = official_wheel(config.pin.tag)
    version = f"{config.pin.tag[1:]}+{config.name}.{config.revision}"
    assert wheel.name == official.name.replace(config.pin.tag[1:], version)
    status = own("status", "--json").json
    assert [topic["name"] for topic in result["topics"]] == [topic["name"] for topic in status["topics"]]
    assert not status["unsaved"]

    base = f"HEAD~{len(status['topics'])}"
    touched = set(own.git("diff", "--name-only", "--no-renames", base).splitlines())
    ours, theirs = listing(wheel), listing(official)
    differing = {name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)}
    generated = {"vllm/_version.py", "/METADATA", "/RECORD", "/WHEEL", "/fork.json"}
    assert differing - {"/entry_points.txt"} == {name for name in touched if name[:5] == "vllm/"} | generated
    with zipfile.ZipFile(wheel) as archive:
        for path in set(own.git("ls-files", "vllm/*.py").splitlines()) - generated:
            assert archive.read(path) == (own.engine / path).read_bytes(), path
        assert f"__version__ = version = '{version}'" in archive.read("vllm/_version.py").decode()
    if not any(path.startswith(("requirements/", "pyproject.toml", "README")) for path in touched):
        assert metadata_lines(wheel) - metadata_lines(official) == {f"Version: {version}"}
        assert metadata_lines(official) - metadata_lines(wheel) == {f"Version: {config.pin.tag[1:]}"}
    wheel.unlink()


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture(scope="module")
def cpu(own):
    """The CPU server's Python, transformers' greedy texts, and the model's folder."""
    python = Path(output_of(*own.command("serve", "--device", "cpu", "--prepare")), "bin/python")
    texts, config = json.loads(output_of(python, "-Ic", TRANSFORMERS, MODEL, *PROMPTS))
    assert "Paris" in texts[0]
    return python, texts, Path(config).parent


@pytest.mark.slow
def test_the_cpu_server_says_what_transformers_says(own, cpu, tmp_path):
    python, texts, _ = cpu
    with server(own.command("serve", "--device", "cpu", MODEL), log := tmp_path / "log") as port:
        assert json.loads(output_of(python, "-Ic", CLIENT, port, *PROMPTS)) == texts
        assert json.loads(get(port, "version"))["version"].endswith(".cpu")
        own("checkout")  # It needs the lock.
    assert "Building" not in log.read_text().partition("Starting vllm")[0]


@pytest.mark.slow
def test_two_workers_share_the_requests(own, cpu, tmp_path):
    python, texts, _ = cpu
    command = own.command("serve", "--device", "cpu", MODEL, "--data-parallel-size", "2", *SMALL_CACHE)
    command += ["--data-parallel-address", "127.0.0.1"]
    with server(command, tmp_path / "log", VLLM_CPU_SIM_MULTI_NUMA="1") as port:
        assert json.loads(output_of(python, "-Ic", CLIENT, port, *PROMPTS * 3)) == texts * 3
        lines = [
            line for line in get(port, "metrics").splitlines() if "vllm:generation_tokens_total{" in line
        ]
    assert len(lines) == 2 and all(float(line.split()[-1]) > 0 for line in lines), lines


@pytest.fixture
def buildah(tmp_path, monkeypatch):
    """With a store of its own, which is emptied afterwards."""
    if os.geteuid() or not (shutil.which("buildah") and shutil.which("debootstrap")):
        pytest.skip("needs root, buildah and debootstrap")
    settings = f'[storage]\ndriver = "overlay"\ngraphroot = "{tmp_path}/store"\nrunroot = "{tmp_path}/run"\n'
    (tmp_path / "storage.conf").write_text(settings)
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(tmp_path / "storage.conf"))
    monkeypatch.setenv("BUILDAH_ISOLATION", "chroot")
    assert json.loads(output_of("buildah", "info"))["store"]["GraphRoot"] == f"{tmp_path}/store"
    yield lambda *words: output_of("buildah", *words)
    output_of("buildah", "rm", "--all")
    output_of("buildah", "rmi", "--all", "--force")


@pytest.mark.slow
def test_an_image_on_a_bare_debian_completes(own, cpu, buildah, tmp_path):
    _, texts, model = cpu
    system = Path("/etc/os-release").read_text().partition("VERSION_CODENAME=")[2].split()[0]
    root = buildah("mount", empty := buildah("from", "scratch"))
    output_of("debootstrap", "--variant=minbase", system, root)
    base = buildah("commit", "-q", "--rm", empty)
    offline = ("--builder", "buildah", "--", "--pull-never")

    refused = subprocess.run(
        own.command("image", "--official", base, *offline), capture_output=True, text=True
    )
    assert refused.returncode == 4 and "this image has no vLLM" in refused.stderr, refused.stderr

    image = own("image", "--device", "cpu", "--isa", host_isa(), "--base", base, *offline).out.strip()
    config = json.loads(buildah("inspect", "--type", "image", image))["OCIv1"]["config"]
    status = own("status", "--json").json
    assert config["Labels"]["vllm-fork.pin"] == status["pin"]
    assert config["Labels"]["vllm-fork.topics"].split(",") == [topic["name"] for topic in status["topics"]]
    container = buildah("from", "--pull-never", image)
    shutil.copytree(model, Path(buildah("mount", container), "model"))
    run = [
        "buildah",
        "run",
        *(f"--env={name}={text}" for name, text in LOOPBACK_ONLY.items()),
        container,
        "--",
    ]
    with server([*run, *config["Entrypoint"], "/model", *SMALL_CACHE], tmp_path / "log") as port:
        assert json.loads(output_of(*run, "python", "-Ic", CLIENT, port, *PROMPTS)) == texts
