import pytest

from support.releases import STOCK, A, changed
from support.team import Team


@pytest.fixture
def team(fork):
    """Three topics in one file. On v2.0 `limit` conflicts, and upstream has `health`."""
    fork.start(
        STOCK, changed(("limit = 10", "limit = 20"), ("'up'", "'ok'")), changed(("limit = 10", "limit = 20"))
    )
    fork.topic("greet", A, '"hello "', '"hi "')
    fork.topic("limit", A, "limit = 10", "limit = 11")
    fork.topic("health", A, "'up'", "'ok'")
    return Team(fork).start()
