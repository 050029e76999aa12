import pytest

from support.index_server import IndexServer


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
