"""Git, without the user's configuration and mostly without a working tree.

`repo` starts every git process. `objects` reads through one `cat-file`, and keeps new objects in memory
until they are flushed as a pack, so editing a tree costs no process. `alternates` joins several
repositories' objects, `diff` parses diffs, and `remotes` fetches with the user's credentials.
"""
