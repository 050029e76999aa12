"""The difference between two trees. It is apart from `carry`, since most commands merge nothing."""

from dataclasses import dataclass

from vllm_fork.git.objects import Tree


@dataclass(frozen=True)
class Change:
    before: Tree
    after: Tree
