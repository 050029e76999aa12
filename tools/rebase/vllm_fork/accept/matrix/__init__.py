"""Which combinations of launch settings a release accepts, asked with no GPU and no model."""

from vllm_fork.accept.matrix.checks import judge
from vllm_fork.accept.matrix.measurement import measure
from vllm_fork.accept.matrix.table import DEFAULT, Matrix, parse

__all__ = ["DEFAULT", "Matrix", "judge", "measure", "parse"]
