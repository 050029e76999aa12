import hashlib
import os
import random
import resource
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.fake_index import FakeIndex, member, tarball
from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.git.objects import Store
from vllm_fork.git.repo import Repo
from vllm_fork.upstream import tarball as importer
from vllm_fork.upstream.archives import ArchiveSource
from vllm_fork.upstream.release import Pin

MANY = {f"vllm/m{number}.py": f"x = {number}\n" for number in range(40)}


def fetch(wanted="1.0.0"):
    source = ArchiveSource()
    return source.fetch(source.resolve(wanted))


def test_every_file_arrives_with_a_plain_mode(index):
    files = {
        ".gitignore": "*.so\n",
        "a.so": b"\0\xff",
        "run": "#!\r\n",
        'caf\u00e9 "x"/-y': "",
        ".gitattributes": "* text",
    }
    archive = index.publish("1.0.0", files, executable=["run"], symlinks={"docs/link": "../run"})
    release = fetch("v1.0.0")
    assert release.pin == Pin("v1.0.0", hashlib.sha256(archive.read_bytes()).hexdigest())
    modes = {path: entry.mode for path, entry in release.tree.files().items()}
    assert modes == dict.fromkeys(files, "100644") | {"run": "100755", "docs/link": "120000"}
    assert (release.tree.read("a.so"), release.tree.read("run")) == (b"\0\xff", b"#!\r\n")
    assert release.store.commit(release.commit).parents == ()
    release.store.repo.run("fsck", "--strict")


@pytest.mark.parametrize("seed", range(3))
def test_the_tree_is_what_git_makes_of_the_same_files(index, tmp_path, seed):
    rng = random.Random(seed)
    folders, names = ["a", "a.b", "a-", "B"], ["a.py", "a0", "a b", "\u00e9"]
    paths = ["/".join([*rng.choices(folders, k=rng.randint(0, 3)), rng.choice(names)]) for _ in range(60)]
    files = {path: rng.randbytes(rng.randint(0, 700)) for path in paths}
    index.publish("1.0.0", files)
    repo = Repo.create(tmp_path / "plain")
    for path, data in files.items():
        (repo.path / path).parent.mkdir(parents=True, exist_ok=True)
        (repo.path / path).write_bytes(data)
    repo.run("add", "-A")
    assert fetch().tree.oid == repo.text("write-tree")


def test_the_commit_depends_only_on_the_archive(index, tmp_path, monkeypatch):
    index.publish("1.0.0", MANY)
    first = fetch().commit
    for name, text in {
        "XDG_CACHE_HOME": tmp_path / "other",
        "TZ": "Asia/Tokyo",
        "GIT_AUTHOR_NAME": "x",
    }.items():
        monkeypatch.setenv(name, str(text))
    assert fetch().commit == first


def link(name, target, kind=tarfile.SYMTYPE):
    return member(f"top/{name}", type=kind, linkname=target)


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ([member("top/../../out")], "unsafe"),
        ([member("/top/out")], "unsafe"),
        ([member("top/.git/config")], "unsafe"),
        ([member("elsewhere/file")], "outside its top folder"),
        ([link("a", "/out")], "leads out"),
        ([link("a/b", "../../out")], "leads out"),
        ([link("a/up", ".."), link("b", "a/up/..")], "leads out"),
        ([link("a", "b"), link("b", "a")], "leads out"),
        ([link("a", "../out", tarfile.LNKTYPE)], "unsafe"),
        ([link("a", "b"), member("top/a/file")], "both a file and a folder"),
        ([member("top/device", type=tarfile.CHRTYPE)], "special file"),
        ([member("top/pipe", type=tarfile.FIFOTYPE)], "special file"),
    ],
)
def test_an_unsafe_archive_is_refused(index, leftovers, members, reason):
    index.add("vllm-1.0.0.tar.gz", tarball([member("top/fine"), *members]))
    with pytest.raises(CannotRun, match=reason):
        fetch()
    assert leftovers() == []


@pytest.mark.parametrize(
    "limit", ["MAX_ARCHIVE_BYTES", "MAX_UNPACKED_BYTES", "MAX_MEMBER_BYTES", "MAX_MEMBERS"]
)
def test_an_archive_past_a_limit_is_refused(index, leftovers, monkeypatch, limit):
    index.publish("1.0.0", MANY)
    monkeypatch.setattr(importer, limit, 30)
    with pytest.raises(CannotRun, match=r"(larger|more) than"):
        fetch()
    assert leftovers() == []


@pytest.mark.parametrize("spoil", [lambda data: data[:-40], lambda data: b"<html>", lambda data: b""])
def test_a_damaged_archive_is_refused_even_with_a_matching_hash(index, leftovers, spoil):
    archive = index.publish("1.0.0", MANY)
    index.add(archive.name, spoil(archive.read_bytes()))
    with pytest.raises(CannotRun, match="damaged"):
        fetch()
    assert leftovers() == []


def test_a_wrong_hash_keeps_nothing(index, leftovers):
    archive = index.publish("1.0.0", MANY)
    with pytest.raises(CannotRun, match="but the pin says 0000"):
        ArchiveSource().fetch(Pin("v1.0.0", "0" * 64))
    archive.write_bytes(archive.read_bytes() + b"\0")
    with pytest.raises(CannotRun, match="but the index says"):
        fetch()
    assert leftovers() == []


def test_an_unknown_tag_lists_the_nearest(index):
    for minor in range(12):
        index.publish(f"0.{minor}.0", {"a": ""})
    with pytest.raises(BadInput, match=r"nearest are v0.7.0, v0.8.0, v0.9.0, v0.10.0, v0.11.0\."):
        fetch("0.9.1")
    with pytest.raises(BadInput, match="not a release"):
        fetch("../x")


def test_latest_passes_over_yanked_releases_and_candidates(index, capsys):
    for version in ("0.9.0", "0.10.0", "0.10.0.post1", "0.11.0rc1"):
        index.publish(version, {"a": version})
    index.publish("0.12.0", {"a": ""}, yanked=True)
    index.publish_wheel("0.13.0", {})
    assert fetch("latest").tag == "v0.10.0.post1"
    assert fetch("0.12.0").tag == "v0.12.0"
    assert "yanked" in capsys.readouterr().err


def test_a_tag_means_what_the_present_index_says(index, tmp_path, monkeypatch):
    other = FakeIndex(tmp_path / "other")
    for which in (index, other):
        which.publish("1.0.0", {"from": which.url})
    for which in (index, other, index):
        monkeypatch.setenv("PIP_INDEX_URL", which.url)
        assert fetch().tree.read("from") == which.url.encode()
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "gone").as_uri())
    with pytest.raises(CannotRun, match="2 different archives"):
        fetch()


def test_a_warm_cache_needs_no_index(index, serve, tmp_path, monkeypatch):
    index.publish("1.0.0", MANY)
    server, dead = serve(), serve(configure=False)
    dead.stop()
    commit = fetch().commit
    server.requests.clear()
    assert (fetch().commit, server.requests) == (commit, [])
    for url in (dead.url, (tmp_path / "gone").as_uri()):
        monkeypatch.setenv("PIP_INDEX_URL", url)
        assert fetch().commit == commit
        with pytest.raises(CannotRun, match=r"Cached: v1\.0\.0"):
            fetch("latest")


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    path.write_bytes(data)
    os.utime(path, (1, 1))


@pytest.mark.parametrize("pattern", ["*.pack", "*.idx", "HEAD", "seal.json"])
@pytest.mark.parametrize("damage", [os.unlink, flip_a_byte])
def test_a_damaged_cache_heals(index, pattern, damage):
    index.publish("1.0.0", MANY)
    damage(next(fetch().store.repo.path.rglob(pattern)))
    release = fetch()
    release.store.repo.run("fsck", "--strict")
    assert release.tree.read("vllm/m7.py") == b"x = 7\n"


def test_runs_at_the_same_time_download_once(index, serve):
    index.publish("1.0.0", MANY)
    server = serve()
    with ThreadPoolExecutor(4) as pool:
        assert len({release.commit for release in pool.map(fetch, ["1.0.0"] * 4)}) == 1
    assert sum(path.endswith(".tar.gz") for path, _ in server.requests) == 1


def test_what_a_killed_run_left_is_cleared(index, tmp_path):
    index.publish("1.0.0", MANY)
    (left := tmp_path / "cache/vllm-fork/releases/vllm/.v1.0.0-abcdefgh").mkdir(parents=True)
    fetch()
    assert not left.exists()


@pytest.mark.parametrize("room", [10_000, 110_000], ids=["downloading", "importing"])
def test_a_full_disk_leaves_nothing(index, leftovers, room):
    shared = random.Random(0).randbytes(10_000)
    index.publish("1.0.0", {f"f{number}": shared + bytes([number]) for number in range(40)})
    script = "from vllm_fork.upstream.archives import *; s = ArchiveSource(); s.fetch(s.resolve('1.0.0'))"
    done = subprocess.run(
        [sys.executable, "-B", "-c", script],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert "CannotRun: The disk is full" in done.stderr or "GitFailed" in done.stderr
    assert leftovers() == []


@pytest.mark.parametrize("files", [MANY, {"vllm/m7.py": "x = 7\n"}], ids=["packed", "loose"])
def test_a_copy_outlives_the_cache(index, tmp_path, files):
    index.publish("1.0.0", files)
    release, repo = fetch(), Repo.create(tmp_path / "engine")
    ArchiveSource().copy(release, repo)
    shutil.rmtree(tmp_path / "cache")
    ArchiveSource().copy(release, repo)
    assert not (tmp_path / "cache").exists()
    assert Store(repo).tree_of(release.commit).read("vllm/m7.py") == b"x = 7\n"
    repo.run("fsck", "--strict", release.commit)
