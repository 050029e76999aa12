import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.fake_server import make_server
from support.workspace import Result, call

SMALL = """
[traffic]
size = "light"
tokens = 3
batch = 2
"""


@dataclass
class Accepted:
    result: Result
    folder: Path

    def __getitem__(self, name):
        return next(check for check in self.result.json["checks"] if check["name"] == name)

    def said(self, name):
        return "\n".join([self[name]["summary"], *self[name]["details"]])

    def having(self, status):
        return {check["name"] for check in self.result.json["checks"] if check["status"] == status}

    @property
    def report(self):
        return (self.folder / "report.md").read_text()


@pytest.fixture
def accept(tmp_path):
    """Runs `accept` with little traffic, and checks that the exit code agrees with the checks."""

    def run(a, b, *words, profile="", boots=1, into="out"):
        (tmp_path / "profile.toml").write_text(profile + SMALL)
        options = ["--profile", tmp_path / "profile.toml", "--boots", boots, "-o", tmp_path / into]
        result = call("accept", a, b, *options, "--json", "--no-plots", *words)
        assert result.code in (0, 1, 4) and "checks" in result.json, result.err
        accepted = Accepted(result, tmp_path / into)
        has_run = accepted.having("pass") | accepted.having("no-claim")
        assert result.code == (1 if accepted.having("fail") else 0 if has_run else 4)
        return accepted

    return run


@pytest.fixture
def url():
    """Starts a fake server in this process."""
    servers = []

    def start(*traits, key=None):
        servers.append(server := make_server(traits, key))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
