import pytest

from vllm_fork.git.objects import Store
from vllm_fork.git.repo import Repo


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(Repo.create(tmp_path_factory.mktemp("objects"), bare=True))
