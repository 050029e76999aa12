"""What the user's cache holds, and pruning it.

`inventory` lists the entries, `needs` says which of them the forks on this machine still need, and `prune`
removes the rest, unless a process is using them.
"""
