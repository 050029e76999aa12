"""No version goes out for two different trees."""

from support.workspace import Workspace


def version(fork, *words):
    return fork("wheel", "--json", *words).json["version"]


def test_wheels_and_tags_share_one_numbering_that_a_clone_inherits(shop, tmp_path):
    assert version(shop) == "1.0+fork.1"
    shop.amend("vllm/greeting.py", "hello", "hey")
    assert shop("publish", tmp_path / "out", "--json").json["tag"] == "v1.0+fork.1.2"
    assert version(shop) == "1.0+fork.1.2"
    assert version(Workspace(tmp_path / "out", shop.index), "-o", tmp_path / "theirs") == "1.0+fork.1.2"

    colleague = shop.clone("colleague")
    colleague("checkout")
    colleague.amend("vllm/greeting.py", "hey", "yo")
    assert version(colleague, "-o", tmp_path / "other") == "1.0+fork.1.3"
    colleague.amend("vllm/greeting.py", "yo", "hello")
    assert version(colleague, "-o", tmp_path / "other") == "1.0+fork.1"


def test_a_wheel_of_another_tree_is_never_written_over(shop):
    shop.edit("vllm/greeting.py", "hello", "hey")
    assert version(shop) == "1.0+fork.1.dirty"
    for listed in ("ports/versions.txt", "engine/.git/vllm-fork/versions.txt"):
        (shop.root / listed).unlink()
    shop.edit("vllm/greeting.py", "hey", "yo")
    assert version(shop) == "1.0+fork.1.2.dirty"
