import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.index_server import IndexServer
from support.machine import isolate
from support.workspace import Workspace, call, files_under
from vllm_fork.series.fork import Fork

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
_REAL_ENVIRONMENT = dict(os.environ)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and os.environ.get("VLLM_FORK_SLOW_TESTS") != "1":
        pytest.skip("set VLLM_FORK_SLOW_TESTS=1")


@pytest.fixture(autouse=True, scope="session")
def _our_records_stay_as_they_are():
    """Outside any fork the tool acts on this one, so a test that names no fork could write here."""
    home = Path(__file__).parents[1]
    pin = Fork(home).config.pin.tag
    # `port.py test` writes these, and may be running beside us.
    results = ("evidence", f"{pin}.json", f"{pin}.md")
    before = files_under(home / "ports", results)
    yield
    assert files_under(home / "ports", results) == before


@pytest.fixture
def index(monkeypatch, tmp_path):
    return isolate(monkeypatch, tmp_path)


@pytest.fixture(autouse=True)
def _private_machine(request):
    if "real_cache" not in request.fixturenames:
        request.getfixturevalue("index")


@pytest.fixture
def real_cache(monkeypatch):
    """The user's own index settings and cache, for tests on real releases."""
    for name, value in _REAL_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def run():
    """Calls the command line in this process: `run("status").code`, `.out`, `.err`, `.json`."""
    return call


@pytest.fixture
def fork(index, tmp_path):
    return Workspace(tmp_path / "fork", index)


@pytest.fixture
def serve(index, monkeypatch):
    """Serves the index over HTTP and, unless told otherwise, makes that the configured one."""
    servers = []

    def start(configure=True, **options):
        servers.append(IndexServer(index.folder, **options))
        if configure:
            monkeypatch.setenv("PIP_INDEX_URL", servers[-1].url)
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def leftovers(tmp_path):
    """What the cache holds, locks aside."""
    return lambda: [p for p in (tmp_path / "cache").rglob("*") if p.is_file() and p.suffix != ".lock"]
