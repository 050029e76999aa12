import gc
import os
import shutil
import subprocess
import time

import pytest

from support.releases import STOCK, A, changed
from support.workspace import Workspace
from vllm_fork.system.cache import cache_dir, filling
from vllm_fork.upstream.archives import ArchiveSource

MB = 1 << 20


def made(name, days_old=0):
    """A made-up entry that holds one file."""
    file = cache_dir(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.urandom(MB))
    then = time.time() - days_old * 86400
    for path in (file, file.parent):
        os.utime(path, (then, then))
    return file


def fetch(tag):
    source = ArchiveSource()
    source.fetch(source.resolve(tag))
    gc.collect()  # Ends the git that read it.


def cached_releases():
    return sorted(path.name.partition("-")[0] for path in cache_dir("releases/vllm").glob("*.git"))


def test_what_no_fork_needs_goes_and_the_rest_works_offline(fork, index):
    fork.start(STOCK, changed(("def health", "def ping")), changed(("def health", "def pong")))
    fork.topic("mine", A, "limit = 10", "limit = 11")
    fork("v2.0")
    fetch("3.0")
    kept = [
        made("environments/v2.0-abc/file"),
        made("ship/servers/1a/lib/python3.11/site-packages/vllm-2.0+fork.1.dist-info/RECORD"),
        made("ship/kernels/1a/vllm-1.0+fork.1-py3-none-any.whl", days_old=29),
        made("ship/kernels/2b/vllm-2.0+fork.1-py3-none-any.whl", days_old=99),
        made("ship/versions/1a.txt", days_old=99),
        made("from-a-later-tool/entry/file", days_old=99),
    ]
    dropped = [
        made("environments/v1.0-abc/file"),
        made("environments/v2.0.post1-abc/file"),
        made("environments/.v2.0-abc-killed/file"),
        made("ship/servers/2b/lib/python3.11/site-packages/vllm-1.0+fork.1.dist-info/RECORD"),
        made("ship/wheels/1a/vllm-1.0+fork.1-py3-none-any.whl"),
        made("ship/kernels/3c/vllm-1.0+fork.1-py3-none-any.whl", days_old=31),
        made("scans/old.json", days_old=31),
    ]
    assert "cache --prune` would free 7." in fork("cache").out
    assert all(file.exists() for file in dropped)

    report = fork("cache", "--prune", "--json").json
    assert [file for file in kept + dropped if file.exists()] == kept
    assert cached_releases() == ["v1.0", "v2.0"]
    assert os.listdir(cache_dir("environments")) == ["v2.0-abc"]
    assert report["freed"] == pytest.approx(len(dropped) * MB, rel=0.05)
    assert "There is nothing to prune." in fork("cache", "--prune").out
    shutil.rmtree(index.folder)
    assert fork.clone("elsewhere")("v1.0", "--json").outcomes == {"mine": "unchanged"}


def test_another_fork_and_a_port_in_progress_count(fork, index, tmp_path):
    fork.start(STOCK, changed(("limit = 10", "limit = 20")), changed(("def health", "def ping")))
    fork.topic("mine", A, "limit = 10", "limit = 11")
    fork("v2.0", code=3)
    other = Workspace(tmp_path / "other", index)
    other("init", "v3.0")
    environments = [made(f"environments/v{number}.0-abc/file") for number in (1, 2, 3)]
    other("cache", "--prune")
    assert all(file.exists() for file in environments)

    (fork.root / "fork.toml").write_text("<<<<<<<")
    assert str(fork.root) in other("cache", "--prune", code=2).err
    shutil.rmtree(fork.root)
    gc.collect()
    other("cache", "--prune")
    assert [file.exists() for file in environments] == [False, False, True]
    assert cached_releases() == ["v3.0"]


def test_what_is_in_use_stays(run):
    serving, building, testing = (
        made("environments/v1.0-abc/venv/file"),
        made("environments/.v2.0-abc-scratch/file"),
        made("trees/v1.0-abc/tests/file"),
    )
    with (
        subprocess.Popen(["cat"], cwd=serving.parent, stdin=subprocess.PIPE),
        filling(cache_dir("trees/v1.0-abc/tests")),
        filling(cache_dir("environments/v2.0-abc")),
    ):
        made("environments/.v2.0-abc-scratch/file")
        assert {entry["state"] for entry in run("cache", "--prune", "--json").json["entries"]} == {"busy"}
        assert all(file.exists() for file in (serving, building, testing))
    run("cache", "--prune")
    assert not any(file.exists() for file in (serving, building, testing))


def test_links_are_neither_followed_nor_counted_as_freed(run, tmp_path):
    shared = made("environments/v1.0-abc/shared")
    (tmp_path / "mine").mkdir()
    os.link(shared, tmp_path / "mine/shared")
    (shared.parent / "link").symlink_to(tmp_path / "mine")
    cache_dir("environments/v2.0-abc").symlink_to(tmp_path / "mine")
    report = run("cache", "--prune", "--json").json
    assert report["freed"] < MB / 10
    assert os.listdir(tmp_path / "mine") == ["shared"]
    assert not shared.exists()
