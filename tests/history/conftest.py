import pytest

from support.git_upstream import GitUpstream
from support.releases import STOCK


@pytest.fixture
def up(index, tmp_path):
    return GitUpstream(tmp_path / "up", STOCK)
