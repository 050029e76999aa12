"""Acceptance: the same checks on two builds or servers, called arms.

Start at `pipeline`. Measuring and judging are apart: `measurement` boots the arms in turn, and each `visit`
runs the steps in `checks/` and stores raw numbers in a run file, as `records` describes it. `judgement` reads
only such files, so runs from several hosts can be merged and judged again. Both need only the standard
library, since a GPU host may have no index.
"""
