"""What a release changes for an operator, read from source without importing vLLM.

One reader for each kind of thing (`flags`, `variables`, `routes`, `registries`, `dependencies`) lists a
release's items, which `inventory` caches. `comparison` diffs two inventories, and `deployment` finds the
changed names in the user's own files.
"""
