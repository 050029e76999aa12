"""Merging two lines of work on one fork, after git has tried to in the outer repository.

Git merges patches as text, which fails even between unrelated edits: each patch names the blobs that the
topics below it give. So git's result is set aside, and the series is merged from the three commits:

1. `operation` finds the commits, and `sides` builds the series of each.
2. `pairs` tells which topics are the same one, and merges their order.
3. `replay` merges each topic's message (`messages`) and code (`versions`), or ends in a `stop`.
4. `cuts` and `documents` merge ports/, fork.toml and the text that people wrote.
5. `pipeline` switches the fork to the result, and stages it.
"""
