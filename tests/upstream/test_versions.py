import pytest

from vllm_fork.upstream.versions import nearest, order_of, tag_of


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


def test_a_commit_id_of_digits_is_no_version():
    assert order_of("123456789012") is None


def test_nearest_are_the_neighbours():
    known = [f"v0.{minor}.0" for minor in range(20)]
    assert nearest("v0.9.5", known, 2) == ["v0.8.0", "v0.9.0", "v0.10.0", "v0.11.0"]
