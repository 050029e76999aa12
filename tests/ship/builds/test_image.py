import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.buildable import STOCK, TAG, WHEEL_ONLY, Programs
from support.workspace import PORT_PY

HOME = Path(__file__).resolve().parents[3]
WHEEL = f"vllm-1.0+fork.1-{TAG}.whl"


@pytest.fixture
def seen(programs, tmp_path):
    """podman works, and keeps what it is given in this folder."""
    folder = tmp_path / "seen"
    programs.add(
        "podman",
        f"""[ "$1" = info ] && exit
        for last; do :; done
        rm -rf '{folder}'; cp -r "$(dirname "$last")" '{folder}'; printf '%s\\n' "$@" > '{folder}/words'""",
    )
    return folder


def test_the_default_is_laid_over_the_official_image_by_a_builder_that_works(shop, seen):
    result = shop("image", "--json", "--", "--no-cache").json
    words = (seen / "words").read_text().splitlines()
    assert (result["image"], result["builder"]) == ("vllm-fork:1.0-fork.1", "podman")
    assert {
        "--tag=vllm-fork:1.0-fork.1",
        "--build-arg=BASE=docker.io/vllm/vllm-openai:v1.0",
        "--build-arg=RELEASE=1.0",
        "--label=vllm-fork.pin=v1.0",
        "--label=vllm-fork.topics=cpu-build,greeting",
        f"--label=org.opencontainers.image.revision={shop.head}",
        "--label=org.opencontainers.image.source=",
        "--no-cache",
    } <= set(words)
    assert sorted(os.listdir(seen / "context")) == ["Dockerfile.official", "install-wheel.sh", WHEEL]


def test_a_cpu_image_runs_on_any_avx2_machine(shop, seen, compiles):
    result = shop("image", "--device", "cpu", "--base", "localhost:5000/base:1", "-t", "mine", "--json").json
    assert (result["image"], result["labels"]["vllm-fork.device"]) == ("mine", "cpu avx2")
    assert compiles() == ["avx2"]
    assert (seen / "context/Dockerfile.any-base").exists()
    assert re.fullmatch(r"uv==\S+( --hash=sha256:\w+)+\n", (seen / "context/uv.txt").read_text())


def test_the_wheel_is_chosen_for_the_image_and_not_for_the_host(shop, seen, monkeypatch):
    config = shop.root / "fork.toml"
    config.write_text(config.read_text().partition("[wheels]")[0])
    package = {path: text for path, text in STOCK.items() if path.startswith("vllm/")}
    needs = "Requires-Dist: torch==2.0\n"
    for name in ("manylinux_2_28_aarch64", "manylinux_2_35_aarch64", "manylinux_2_28_x86_64"):
        shop.index.publish_wheel("1.0", package | WHEEL_ONLY, tag=f"cp310-abi3-{name}", metadata=needs)
    monkeypatch.setattr("packaging.tags.platform_tags", lambda: iter(["musllinux_1_2_x86_64"]))

    def platform_with(*options):
        shop("image", "--", *options)
        [wheel] = (seen / "context").glob("*.whl")
        return wheel.stem.rpartition("-")[2]

    assert platform_with("--platform", "linux/arm64/v8") == "manylinux_2_28_aarch64"
    assert platform_with("--no-cache", "--platform=linux/amd64") == "manylinux_2_28_x86_64"
    monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", "linux/arm64")
    assert platform_with() == "manylinux_2_28_aarch64"
    assert "would not load" in shop("image", "--device", "cpu", "--base", "debian", code=4).err
    assert "one wheel" in shop("image", "--", "--platform=linux/amd64,linux/arm64", code=2).err


def test_the_forks_own_files_come_first_however_they_were_saved(shop, seen):
    (shop.root / "docker").mkdir()
    (shop.root / "docker/install-wheel.sh").write_bytes(b"\xef\xbb\xbfecho mine\r\n")
    shop("image")
    assert (seen / "context/install-wheel.sh").read_bytes() == b"echo mine\n"


def test_the_standalone_layout_has_its_docker_folder_beside_the_tool(shop, seen, tmp_path):
    tool = tmp_path / "standalone/tools/rebase"
    shutil.copytree(PORT_PY.parent / "vllm_fork", tool / "vllm_fork")
    shutil.copytree(HOME / "docker", tool / "docker")
    shutil.copy(PORT_PY, tool)
    subprocess.run([sys.executable, tool / "port.py", "-C", shop.root, "image"], check=True)
    assert (seen / "context/Dockerfile.official").exists()


def test_an_index_password_reaches_the_build_only_as_a_secret(shop, seen, monkeypatch):
    shop("wheel")
    monkeypatch.setattr("vllm_fork.ship.wheel.official_wheel", lambda *_: cached)
    [cached] = Path(os.environ["XDG_CACHE_HOME"]).glob("vllm-fork/wheels/**/*.whl")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hunter2@index.invalid/simple")
    result = shop("image")
    assert "UV_DEFAULT_INDEX=https://me:hunter2@index.invalid/simple" in (seen / "index").read_text()
    assert "hunter2" not in result.out + result.err + (seen / "words").read_text()
    assert not any(b"hunter2" in file.read_bytes() for file in (seen / "context").iterdir())


def test_certificates_the_proxy_and_netrc_reach_the_build(shop, seen, monkeypatch, tmp_path):
    shop("wheel")
    monkeypatch.setattr("vllm_fork.ship.wheel.official_wheel", lambda *_: cached)
    [cached] = Path(os.environ["XDG_CACHE_HOME"]).glob("vllm-fork/wheels/**/*.whl")
    for name in ("PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("SSL_CERT_FILE", "SSL_CLIENT_CERT"):
        (tmp_path / name).write_text(name)
        monkeypatch.setenv(name, str(tmp_path / name))
    logins = (
        "machine index.invalid login me password hunter2\nmachine other.invalid login me password other\n"
    )
    (tmp_path / "home/.netrc").write_text(logins)
    monkeypatch.setenv("PIP_INDEX_URL", "https://index.invalid/simple")
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid:3128")
    shop("image")
    exported = (seen / "index").read_text()
    assert "UV_DEFAULT_INDEX=https://me:hunter2@index.invalid/simple" in exported
    assert "HTTPS_PROXY=http://proxy.invalid:3128" in exported
    assert "other" not in exported
    assert (seen / "certificates").read_text() == "SSL_CERT_FILE"
    assert (seen / "client-certificate").read_text() == "SSL_CLIENT_CERT"


@pytest.mark.parametrize("installed", ["1.0", "1.1", "1.0+cu129", "1.0+fork.1", None])
def test_only_the_pinned_release_is_laid_over(programs, tmp_path, installed):
    programs.add("python3", f'case "$2" in *version*) echo {installed};; esac' if installed else "exit 1")
    programs.add("uv", 'echo "uv $*"')
    done = run_script(tmp_path, "over-release", "1.0")
    if installed == "1.0":
        assert done.returncode == 0 and done.stdout.endswith(f"{tmp_path / WHEEL}\n")
    else:
        assert (done.returncode, done.stdout) == (1, "")
        assert f"this image has {installed or 'no vLLM'}." in done.stderr


def run_script(tmp_path, *words):
    script = shutil.copy(HOME / "docker/install-wheel.sh", tmp_path)
    (tmp_path / WHEEL).touch()
    return subprocess.run(["sh", script, *words], capture_output=True, text=True)


def test_a_fork_that_does_not_import_fails_the_overlay(programs, tmp_path):
    programs.add("python3", 'case "$2" in *version*) echo 1.0;; *) exit 1;; esac')
    programs.add("uv", "")
    done = run_script(tmp_path, "over-release", "1.0")
    assert done.returncode == 1 and "does not load" in done.stderr


@pytest.mark.parametrize("status", [0, 1])
def test_any_base_gets_flashinfers_kernels_or_a_warning(programs, tmp_path, monkeypatch, status):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://index.invalid/simple")
    programs.add("apt-get", "")
    programs.add("rm", "")  # The script clears apt's lists.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    programs.add("echoes", 'echo "$*"')
    programs.add(
        "python3", 'mkdir "$3/bin"; for name in pip uv; do cp "$(command -v echoes)" "$3/bin/$name"; done'
    )
    (tmp_path / "venv").mkdir()
    installed = Programs(tmp_path / "venv/bin", monkeypatch)
    installed.add("python", "echo 0.7")
    installed.add("vllm", f'uv "$1 from ${{UV_DEFAULT_INDEX-its own index}}"; exit {status}')
    done = run_script(tmp_path, "into", tmp_path / "venv", ">=3.10")
    assert done.returncode == 0
    assert f"--require-hashes --requirement {tmp_path}/uv.txt" in done.stdout
    assert "download-kernels from its own index" in done.stdout
    assert ("download-kernels failed" in done.stderr) == bool(status)


def test_failures_are_named(shop, programs):
    said = shop("image", code=4).err
    assert "docker does not work (no docker here)" in said and "buildah" in said
    assert "Building" not in said
    programs.add("buildah", '[ "$1" = info ]')
    assert "buildah could not build" in shop("image", code=4).err
    assert "--base" in shop("image", "--device", "cpu", code=2).err
    assert "--tag" in shop("image", "mine", code=2).err
    for name in ("Upper", "a b", "-x", "a\nRUN b", "", "a" * 500):
        assert "not the name of an image" in shop("image", f"--base={name}", code=2).err
