"""The fork as it is stored, and the one way to change it.

A topic is one commit (`topic`). `commits` turns commits into patches (`patch`, `diff`) and back, always with
the same ids, so topics/ and engine/ can be compared by a hash. `checkout` goes from topics/ to engine/, and
`save` the other way. `layout` says where the parts lie, and `fork` reads fork.toml.

A command opens the fork through `session`, which takes the lock. It works in memory, and ends with one
`Switch`: a journalled transaction over the files, the branch and the working tree.
"""
