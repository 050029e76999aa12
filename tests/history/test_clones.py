"""A git repository as the source of releases."""

import shutil
import socket

import pytest

from support.releases import STOCK, A
from support.workspace import files_under, git
from vllm_fork.system.redaction import without_login
from vllm_fork.upstream.clones import _short_name
from vllm_fork.upstream.versions import order_of


@pytest.fixture
def released(up):
    up.release("v1.0")
    up.edit("Say fine (#2)", "'up'", "'fine'")
    up.release("v2.0")
    up.edit("Greet warmly (#3)", "hello", "welcome")
    up.release("v3.0rc1")
    return up


def as_url(up, tmp_path, url="https://git.example.invalid/up.git"):
    """The user's own git settings lead this URL to the folder, so nothing leaves the machine."""
    (tmp_path / "home/.gitconfig").write_text(
        f'[url "{up.path.as_uri()}"]\ninsteadOf = {url}\ninsteadOf = {without_login(url)}\n'
        "[core]\nlogAllRefUpdates = always\n"
    )
    return url


def start(fork, location, tag="v1.0"):
    fork("init", tag, "--upstream", location)
    fork.topic("limit", A, "limit = 10", "limit = 20")


@pytest.mark.parametrize("kind", ["path", "url", "bare", "shared", "worktree"])
def test_a_fork_goes_to_tags_branches_and_commits(fork, released, tmp_path, kind):
    if kind == "shared":
        git(tmp_path, "clone", "-q", "--shared", "up", kind)
    elif kind == "worktree":
        released.git("worktree", "add", "-q", "--detach", tmp_path / kind)
    elif kind == "bare":
        released.clone(kind, "--bare")
    start(fork, {"path": "up", "url": as_url(released, tmp_path)}.get(kind, kind), "1.0")
    assert fork("latest", "--json").json["new"] == "v2.0"
    assert fork.git("rev-parse", "HEAD^") == released.git("rev-parse", "v2.0^{commit}")
    assert fork("main", "--json").json["new"][:12] == released.head[:12]
    assert "welcome" in fork.read(A) and "limit = 20" in fork.read(A)
    assert f'commit = "{released.head}"' in (fork.root / "fork.toml").read_text()
    assert fork(released.git("rev-parse", "--short", "v1.0^{commit}"), "--json").json["new"] == "v1.0"
    colleague = fork.clone("colleague")
    colleague("checkout")
    assert colleague.head == fork.head


def test_the_engine_is_an_ordinary_repository_that_outlives_cache_and_clone(fork, released, tmp_path):
    start(fork, released.path)
    fork("v2.0")
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(released.path)
    fork.git("fsck", "--strict")
    assert fork.git("log", "--format=%s").split("\n")[1:] == ["Release v2.0", "Say fine (#2)", "Begin"]
    fork.topic("bye", A, "hello", "bye")
    assert fork("check", "--json").json == {"findings": []}


@pytest.mark.parametrize("by_url", [False, True])
def test_a_warm_cache_works_offline(fork, released, tmp_path, by_url):
    start(fork, as_url(released, tmp_path) if by_url else released.path)
    shutil.rmtree(released.path)
    shutil.rmtree(fork.engine)
    fork("v2.0")
    assert "as it was cached" in fork("main", "--dry-run").err
    assert "Traceback" not in fork("latest", code=4 if by_url else 2).err


def test_a_moved_branch_is_followed_and_a_moved_tag_does_not_move_the_pin(fork, released, tmp_path):
    start(fork, as_url(released, tmp_path))
    head, tip = fork.head, released.commit("More", {"more.txt": "more\n"})
    released.git("tag", "-f", "v1.0", "v2.0^{commit}")
    assert fork("main", "--dry-run", "--json").json["new"][:12] == tip[:12]
    shutil.rmtree(fork.engine)
    fork("checkout")
    assert fork.head == head


@pytest.mark.parametrize(
    "options", [["--filter=blob:none"], ["--filter=tree:0"], ["--depth=1", "--no-single-branch"]]
)
def test_a_partial_or_shallow_clone_serves_and_is_left_as_it_was(fork, released, options):
    clone = released.clone("clone", *options)
    before = files_under(clone.path, skip=())
    start(fork, clone.path)
    fork("v2.0")
    assert "'fine'" in fork.read(A) and "limit = 20" in fork.read(A)
    assert files_under(clone.path, skip=()) == before
    fork.git("fsck", "--strict")
    fork.git("gc", "-q")
    assert "limit = 20" in fork.git("log", "-p")


def test_a_partial_clone_without_its_remote_says_what_failed(fork, released):
    clone = released.clone("clone", "--filter=blob:none")
    shutil.rmtree(released.path)
    assert "Could not fetch from" in fork("init", "v1.0", "--upstream", clone.path, code=4).err
    assert not fork.root.exists()


def test_a_login_is_used_and_never_kept_or_shown(fork, released, tmp_path):
    url = as_url(released, tmp_path, "https://me:s3cret@git.example.invalid/up.git")
    said = [fork("init", "v1.0", "--upstream", url), fork("latest")]
    assert not any("s3cret" in each.out + each.err for each in said)
    written = {**files_under(fork.root, skip=()), **files_under(tmp_path / "cache", skip=())}
    assert [name for name, data in written.items() if b"s3cret" in data] == []


def test_a_failed_fetch_hides_the_login(fork):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://s3cret@127.0.0.1:{closed.getsockname()[1]}/up.git"
        result = fork("init", "v1.0", "--upstream", url, "--json", code=4)
    assert "Could not fetch from http://127.0.0.1" in result.err and "s3cret" not in result.out + result.err


def test_only_secrets_are_taken_out_of_a_url():
    assert without_login("https://me:p@ss@host/a@b") == "https://host/a@b"
    assert without_login("ssh://git@host/a git@host:a") == "ssh://git@host/a git@host:a"
    assert without_login("ssh://git:word@host/a") == "ssh://host/a"


def test_wrong_names_get_the_nearest_right_ones(fork, released, tmp_path):
    assert "is not a git repository" in fork("init", "v1.0", "--upstream", tmp_path / "home", code=2).err
    start(fork, released.path)
    assert "v2.0" in fork("v2.5", code=2).err
    assert "The nearest are main" in fork("mian", code=2).err


def test_a_commit_id_is_never_read_as_a_version():
    assert order_of("1234567b1234")
    assert not order_of(_short_name("1234567b1234" + "0e" * 14))


def test_a_fork_changes_over_from_archives_to_git(fork, released):
    fork.start(STOCK).topic("limit", A, "limit = 10", "limit = 20")
    config = fork.root / "fork.toml"
    config.write_text(config.read_text().replace("[upstream]\n", '[upstream]\ngit = "../up"\n'))
    fork("v2.0")
    assert fork.git("rev-parse", "HEAD^") == released.git("rev-parse", "v2.0^{commit}")
    assert "sha256" not in config.read_text()
