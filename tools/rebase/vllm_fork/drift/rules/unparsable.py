"""A file that is not valid Python, or cannot be read.

The scan goes on, but what could not be parsed was not checked. Syntax that is merely newer than the
running Python is read all the same.
"""

from vllm_fork.drift.rules.rule import Rule

RULE = Rule("unparsable", __doc__)
