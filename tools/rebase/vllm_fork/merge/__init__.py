"""The three-way merge. It places a hunk only where it is certain to belong, and otherwise stops.

There are three versions of a file: `base`, which the topic was written on; `topic`, which is the base with
the topic; and `ours`, upstream's new one. A line diff cannot tell the code that a hunk was written for from
a copy of it, so the merge goes by structure:

1. `hunks` cuts the topic's change into hunks. In Python each belongs to a function, a class or the module.
2. `text` finds that scope in upstream's tree, wherever it went. `helpers` sends new helpers after it.
3. `absorbed` asks whether upstream has the hunk already, in that place.
4. The hunk is placed: behind the statement that it follows (`insertion`), by its own lines and their
   neighbours (`placement`), or by name (`entries`, `members`, `imports`).
5. The place must have the same chain of enclosing blocks (`chains`), and must not be a copy of lines that
   upstream edited where they stood (`twins`).
6. The result is checked: nothing is defined by both sides (`duplicates`, `registrations`, `pins`), no early
   exit skips new code (`exits`), the file parses and its names are bound (`checks`), and upstream has no new
   use of what the topic removes or gives another signature (`uses`).

A step that is in doubt raises `Unsure`, and the hunk becomes a conflict with ordinary markers (`draft`).
`carry` is the entry point, and deals with whole files. docs/merging.md has the rules as a user sees them.
"""
