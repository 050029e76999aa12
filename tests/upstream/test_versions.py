import random

import pytest
from packaging.version import Version

from vllm_fork.packages.specifiers import satisfies
from vllm_fork.upstream.versions import is_final, nearest, order_of, tag_of


@pytest.mark.parametrize(
    ("text", "tag"),
    [
        ("0.33.0", "v0.33.0"),
        (" V0.33.0\r\n", "v0.33.0"),
        ("0.33.0-RC.1", "v0.33.0rc1"),
        ("0.8.5post1", "v0.8.5.post1"),
        ("0.10.1.1+cu129", "v0.10.1.1+cu129"),
        *((text, None) for text in ("", "latest", "v", "0..1", "0.33.0/../x", "\u0660.\u0661", "1" * 5000)),
    ],
)
def test_tag_of(text, tag):
    assert tag_of(text) == tag


def test_order_and_spelling_agree_with_packaging():
    rng = random.Random(1)

    def version():
        text = ".".join(str(rng.choice([0, 1, 10])) for _ in range(rng.randint(1, 3)))
        for suffixes in (["a", "b", "rc"], [".post"], [".dev"]):
            text += f"{rng.choice(suffixes)}{rng.randint(0, 2)}" * (rng.random() < 0.4)
        return text

    for _ in range(3000):
        a, b = version(), version()
        assert tag_of(a) == f"v{Version(a)}"
        assert is_final(a) != Version(a).is_prerelease
        assert (order_of(a) < order_of(b)) == (Version(a) < Version(b)), (a, b)


def test_nearest_are_the_neighbours():
    known = [f"v0.{minor}.0" for minor in range(20)]
    assert nearest("v0.9.5", known, 2) == ["v0.8.0", "v0.9.0", "v0.10.0", "v0.11.0"]


def test_bounds():
    assert satisfies("3.11.7", "<3.15,>=3.11")
    assert not satisfies("3.10.13", "<3.15,>=3.11")
    assert not satisfies("3.15.0", "<3.15, >=3.11")
