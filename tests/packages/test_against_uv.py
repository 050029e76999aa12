"""Each choice among indexes and files, beside what uv or pip itself does with the same local indexes."""

import hashlib
import os
import subprocess
import sys
import sysconfig
import time
import zipfile
from email.utils import formatdate
from pathlib import Path

import pytest

from support.fake_index import FakeIndex
from support.index_server import IndexServer
from support.releases import STOCK
from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.packages import network
from vllm_fork.packages.settings import IndexSettings
from vllm_fork.packages.specifiers import satisfies
from vllm_fork.packages.uv import uv_environment, uv_program
from vllm_fork.packages.variables import for_uv
from vllm_fork.series.fork import Fork
from vllm_fork.upstream.archives import ArchiveSource
from vllm_fork.upstream.wheels import WheelIndex, official_wheel


def publish(index, version, origin, **options):
    index.publish(version, {"origin": origin})
    return index.publish_wheel(version, {"origin": origin}, **options)


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def ours(tag="v1.0", **options):
    return zipfile.ZipFile(official_wheel(tag, **options)).read("origin").decode()


@pytest.fixture
def uv(tmp_path_factory):
    """Where the wheel that uv installs came from, or None if uv fails."""

    def install(requirement="vllm", environment=None):
        target = tmp_path_factory.mktemp("target")
        options = ["--no-cache", "--only-binary=:all:", "--python", sys.executable, "--target", target]
        argv = [uv_program(), "pip", "install", *options, requirement]
        done = subprocess.run(argv, env=environment, capture_output=True)
        return None if done.returncode else (target / "origin").read_text()

    return install


@pytest.fixture
def pip(tmp_path_factory):
    """The same of the pip that comes with this Python."""
    bundled = list(Path(sysconfig.get_path("stdlib")).glob("ensurepip/_bundled/pip-*.whl"))
    if not bundled:
        pytest.skip("this Python bundles no pip")

    def download(requirement):
        target = tmp_path_factory.mktemp("target")
        options = ["--no-cache-dir", "--disable-pip-version-check", "--dest", target]
        subprocess.run([sys.executable, bundled[0] / "pip", "download", *options, requirement], check=True)
        return zipfile.ZipFile(next(target.iterdir())).read("origin").decode()

    return download


@pytest.fixture
def public(index, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    return index


@pytest.fixture
def private(public, tmp_path):
    index = FakeIndex(tmp_path / "private")
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{index.url}"\n')
    return index


@pytest.fixture
def private_server(private, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    server = IndexServer(private.folder)
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{server.url}"\n')
    yield server
    server.stop()


@pytest.mark.parametrize("default", ["UV_DEFAULT_INDEX", "PIP_INDEX_URL", "pip.conf"])
def test_a_private_index_comes_before_a_default_that_is_set_anywhere(
    public, private, uv, monkeypatch, tmp_path, default
):
    publish(private, "1.0", "private")
    publish(public, "1.0", "public")
    publish(public, "99.0", "public")
    assert uv() == "private"
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    if default == "pip.conf":
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {public.url}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    else:
        monkeypatch.setenv(default, public.url)
    assert (ours(), ArchiveSource().resolve("latest").tag) == ("private", "v1.0")
    assert uv(environment=uv_environment()) == "private"
    # An image's build gets the variables, and none of the user's files.
    assert uv(environment={**os.environ, **for_uv(IndexSettings.read()), "UV_NO_CONFIG": "1"}) == "private"


def test_a_private_folder_comes_first_too(public, private, uv, tmp_path):
    publish(private, "1.0", "private")
    publish(public, "99.0", "public")
    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "private/files"\nformat = "flat"\n')
    assert uv() == uv(environment=uv_environment()) == "private"
    assert ArchiveSource().resolve("latest").tag == "v1.0"


@pytest.mark.parametrize(
    ("strategy", "latest", "only_public"),
    [
        ("first-index", "private", None),
        ("unsafe-first-match", "private", "public"),
        ("unsafe-best-match", "public", "public"),
    ],
)
def test_the_users_strategy_stands(public, private, uv, tmp_path, strategy, latest, only_public):
    publish(private, "1.0", "private")
    publish(public, "99.0", "public")
    settings = tmp_path / "uv.toml"
    settings.write_text(f'index-strategy = "{strategy}"\n{settings.read_text()}')
    source = ArchiveSource()
    assert uv() == uv(environment=uv_environment()) == latest
    assert source.fetch(source.resolve("latest")).tree.read("origin").decode() == latest
    assert uv("vllm==99.0") == only_public
    if only_public:
        assert ours("v99.0") == only_public
    else:
        with pytest.raises(CannotRun, match="no wheel"):
            ours("v99.0")


@pytest.mark.parametrize("status", [401, 403, 503])
def test_a_private_index_that_fails_is_not_passed_over(
    public, private, private_server, uv, leftovers, monkeypatch, status
):
    publish(public, "1.0", "public")
    private_server.faults = {"/vllm/": [status] * 99}
    assert uv("vllm==1.0") is None
    for setting in ("uv.toml", "pip's variable"):
        with pytest.raises(CannotRun, match=str(status)):
            ours()
        with pytest.raises(CannotRun, match=str(status)):
            ArchiveSource().resolve("1.0")
        assert leftovers() == [], setting
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private_server.url)


def test_a_private_index_that_is_down_is_not_passed_over(public, private_server, uv):
    publish(public, "1.0", "public")
    private_server.stop()
    assert uv("vllm==1.0") is None
    with pytest.raises(CannotRun, match="refused"):
        ours()


def test_a_cached_public_wheel_does_not_stand_in_for_a_refused_one(public, private_server, monkeypatch):
    publish(public, "1.0", "public")
    with monkeypatch.context() as earlier:
        earlier.setenv("UV_NO_CONFIG", "1")
        assert ours() == "public"
    private_server.faults = {"/vllm/": [401]}
    with pytest.raises(CannotRun, match="401"):
        ours()


def test_a_pinned_hash_makes_any_index_as_good_as_one_that_fails(public, private, private_server):
    pin = WheelIndex(hashes={"vllm-1.0-py3-none-any.whl": sha256(publish(private, "1.0", "private"))})
    release = ArchiveSource().resolve("1.0")
    private_server.faults = {"/vllm/": [503] * 99}
    publish(public, "1.0", "public")
    with pytest.raises(CannotRun, match="503"):
        ours(index=pin)
    with pytest.raises(CannotRun, match="503"):
        ArchiveSource().fetch(release)
    publish(public, "1.0", "private")
    assert ours(index=pin) == "private"
    assert ArchiveSource().fetch(release).tree.read("origin") == b"private"


def test_the_wheels_hash_is_recorded_with_each_pin_and_enforced(fork, index, uv, tmp_path):
    wheels = [index.publish_wheel(version, {"origin": "first"}) for version in ("1.0", "2.0")]
    fork.start(STOCK, STOCK)
    config = fork.root / "fork.toml"
    commented = config.read_text().replace("[wheels]\n", "[wheels]\n\n# From our mirror.\n")
    config.write_text(commented + "\n# Ask ops before a port.\n")
    at_first = config.read_text()
    assert Fork(fork.root).config.wheels == {wheels[0].name: sha256(wheels[0])}
    source = ArchiveSource()
    source.fetch(source.resolve("2.0"))
    index.folder.rename(tmp_path / "offline")
    fork("v2.0")
    (tmp_path / "offline").rename(index.folder)
    pin = Fork(fork.root).config.wheel_index
    assert pin.hashes == {wheels[1].name: sha256(wheels[1])}
    assert "# Ask ops" in config.read_text()

    index.publish_wheel("2.0", {"origin": "swapped"})
    (tmp_path / "locked.txt").write_text(f"vllm==2.0 --hash=sha256:{pin.hashes[wheels[1].name]}\n")
    assert uv(f"--requirements={tmp_path / 'locked.txt'}", uv_environment()) is None
    assert ours("v2.0") == "swapped"
    with pytest.raises(CannotRun, match=r"which fork\.toml does not pin"):
        ours("v2.0", index=pin)
    fork("undo")
    assert config.read_text() == at_first


@pytest.mark.parametrize("table", ["wheels = 1", '[wheels]\n"a.whl" = "0"', '[wheels]\n"a-1-b-c-d.whl" = 1'])
def test_a_wrong_table_of_wheels_is_named(fork, table):
    fork.start(STOCK)
    config = fork.root / "fork.toml"
    config.write_text(config.read_text().replace("[upstream]", f"{table}\n[upstream]"))
    with pytest.raises(BadInput, match="wheels"):
        Fork(fork.root)


@pytest.mark.parametrize(
    ("builds", "expected"),
    [
        ({"": "yanked", "1-": "rebuilt"}, "rebuilt"),
        ({"": "plain", "2-": "second", "10-": "tenth", "9-": "ninth"}, "tenth"),
        ({"": "yanked"}, "yanked"),
    ],
)
def test_yanked_wheels_and_build_tags(public, uv, builds, expected):
    for build, origin in builds.items():
        reason = origin == "yanked" and "broken"
        public.publish_wheel("1.0", {"origin": origin}, tag=f"{build}py3-none-any", yanked=reason)
    assert ours() == uv("vllm==1.0") == expected


def test_a_local_version_is_of_its_release(public, uv):
    public.publish("1.0", {"origin": ""})
    public.publish("1.0+cu129", {"origin": ""})
    for local in ("cu128", "cu129"):
        public.publish_wheel(f"1.0+{local}", {"origin": local})
    assert ours() == uv("vllm==1.0") == "cu129"
    assert ours(index=WheelIndex(variant="cu128")) == uv("vllm==1.0+cu128") == "cu128"
    assert ArchiveSource().releases() == ["v1.0"]
    assert list(ArchiveSource().wheel_hashes("v1.0+cu128")) == ["vllm-1.0+cu128-py3-none-any.whl"]


def test_the_forks_own_wheel_is_never_taken_for_the_official_one(public, uv):
    public.publish_wheel("1.0+fork.1", {"origin": "fork"})
    with pytest.raises(CannotRun, match=r"Its wheels: vllm-1\.0\+fork\.1"):
        ours()
    public.publish_wheel("1.0", {"origin": "official"})
    assert (ours(), uv("vllm==1.0")) == ("official", "fork")


def test_retry_after_and_a_yanked_rebuild_go_as_with_pip(index, serve, pip):
    """uv differs: under `==` it takes the highest build tag, yanked or not."""
    index.publish_wheel("1.0", {"origin": "first"}, tag="1-py3-none-any")
    index.publish_wheel("1.0", {"origin": "yanked"}, tag="2-py3-none-any", yanked="broken")
    server = serve()
    for client in (lambda: pip("vllm==1.0"), ours):
        server.faults = {"/vllm/": [(503, {"Retry-After": "1"})]}
        server.times.clear()
        assert client() == "first"
        assert server.times[1] - server.times[0] >= 1


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_seconds_or_a_date(index, serve, monkeypatch, status, as_date):
    publish(index, "1.0", "index")
    header = formatdate(time.time() + 50, usegmt=True) if as_date else "50"
    serve().faults = {"/vllm/": [(status, {"Retry-After": header})]}
    waits = []
    monkeypatch.setattr(network.time, "sleep", waits.append)
    assert ours() == "index"
    assert waits == [pytest.approx(50, abs=20 if as_date else 0)]


def test_a_long_retry_after_is_reported_and_not_waited_for(index, serve):
    serve().faults = {"/vllm/": [(429, {"Retry-After": "3600"})]}
    with pytest.raises(CannotRun, match="asks to wait 3600 s"):
        ours()


@pytest.mark.parametrize(
    "bounds",
    ["~=3.{older}.0", "~=3.{older}", "==3.{newer}.*", "==3.{minor}.*", "!=3.{minor}.*", "<3.99,>=3.9"],
)
def test_python_bounds(bounds):
    minor = sys.version_info.minor
    bounds = bounds.format(older=minor - 1, minor=minor, newer=minor + 1)
    argv = [uv_program(), "python", "find", "--no-project", bounds]
    only_this_python = {"PATH": os.path.dirname(sys.executable), "HOME": os.environ["HOME"]}
    is_found = subprocess.run(argv, env=only_this_python, capture_output=True).returncode == 0
    assert satisfies(".".join(map(str, sys.version_info[:3])), bounds) == is_found
