"""The arms of `accept` that name a build, on a made-up release."""

import subprocess
from contextlib import ExitStack

import pytest

from vllm_fork.accept.arms import parse_arms
from vllm_fork.accept.builds import Builds
from vllm_fork.accept.profile import Profile
from vllm_fork.series.fork import Fork

WHAT_RUNS = """
import pathlib, vllm.greeting as g
print(g.TEXT, pathlib.Path(g.__file__).with_name("_C.abi3.so").read_text().split()[0])
"""


@pytest.fixture
def prepare(shop):
    with ExitStack() as stack:

        def arms(a, b, model="m"):
            builds = Builds(lambda: Fork(shop.root), stack)
            return builds.prepare(parse_arms([a, b], [], []), [Profile(model=model)], serves=True)

        yield arms


def runs(arm):
    return subprocess.check_output([*arm.python, "-c", WHAT_RUNS], env=arm.variables, text=True).split()


def test_without_a_gpu_stock_is_the_release_with_only_the_build_topic(prepare, compiles):
    stock, fork = prepare("stock", "fork --dtype half")
    assert (runs(stock), runs(fork)) == (["hi", "compiled"], ["hello", "compiled"])
    assert "only the topic cpu-build" in stock.about and len(compiles()) == 1
    profile = Profile(model="m", args=("--dtype", "auto"))
    assert fork.command(profile)[1:7] == ["serve", "m", "--dtype", "auto", "--dtype", "half"]


def test_with_a_gpu_a_tag_is_the_official_wheel_and_a_wheel_is_itself(prepare, shop, programs, compiles):
    programs.add("nvidia-smi", "echo 'GPU 0: H100'")
    tag, wheel = prepare("1.0", shop("wheel").out.strip())
    assert (runs(tag), runs(wheel)) == (["hi", "official"], ["hello", "official"])
    assert (tag.name, compiles()) == ("v1.0", [])


def test_without_a_model_nothing_is_compiled_and_the_matrix_can_run(prepare, index, compiles):
    for package in ("pytest", "pytest-asyncio", "pytest-timeout", "tblib", "hypothesis"):
        index.publish_wheel("1.0", {f"{package.replace('-', '_')}.py": ""}, package=package)
    stock, fork = prepare("stock", "fork", model=None)
    assert (runs(stock), runs(fork)) == (["hi", "official"], ["hello", "official"])
    assert "No model" in fork.cannot_serve and compiles() == []
