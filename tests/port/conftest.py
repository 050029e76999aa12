import pytest

from support.releases import STOCK, A, changed


@pytest.fixture
def stopping(fork):
    """A fork whose topic `clash` stops on v2.0, between two that do not."""
    fork.start(
        STOCK, changed(("limit = 10", "limit = 20")), changed(("limit = 10", "limit = 20"), ("'up'", "'ok'"))
    )
    fork.topic("first", A, "name.strip()", "name.strip().lower()")
    fork.topic("clash", A, "limit = 10", "limit = configured()")
    fork.topic("last", A, "queue.clear()", "queue.drain()")
    return fork
