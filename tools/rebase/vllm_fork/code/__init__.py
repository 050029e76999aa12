"""Reading source code without running it.

`outline` gives Python's statements and scopes from brackets and indentation alone, which is fast and takes
any version's syntax. `usage` and `flow` parse single statements and functions, for the names that they bind
and read. `structure` is what encloses each line, in any language: `languages` picks a reader from `grammars`
or `line_formats`. `edits` is a patience diff. `changes` finds where a definition went between two trees: by
its name first, with the `census` of each tree, and then by the likeness of its body.
"""
