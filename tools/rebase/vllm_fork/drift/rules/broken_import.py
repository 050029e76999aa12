"""An import or a global name in the fork that cannot work on its release.

It is typical of code that was copied from a later release without the helpers that it needs. The line raises
ImportError, NameError or AttributeError. This also covers stock code that imports what a topic removed, and a
new cycle of imports. `port.py backport` brings a change with its helpers. It is not applied to PATHs.
"""

from vllm_fork.drift.rules.rule import Rule
from vllm_fork.findings import BROKEN_IMPORT

# It needs no second release, so `check` and `import` run it too, from series/imports.py.
RULE = Rule(BROKEN_IMPORT, __doc__)
