"""The drift scanner: what applies cleanly to a new release, and breaks when it runs.

Downstream code is read twice, once on top of each release. A finding is something that works in the old one
and certainly does not in the new. Nothing is imported or run.

    syntax/    Python text as trees. A file's skeleton is parsed first, a class or function on demand.
    model/     What a name or an expression means in one release (a `World`): imports, types, inheritance.
    index/     What is kept for each release and pair of releases: their text, and the names that changed.
    move       The two worlds, a `Unit` of downstream code as each sees it, and a rule's `Hit`.
    survey     A first pass, for what one file does to another: subclasses, patches, stand-ins.
    judge      Runs `rules/` on each unit, call, override and script. `guards` drops what the code allows for.
    fixes/     The edits that rules attach to their hits, and the trial of them.
    pipeline   From the command's request to its report: scan, fix, apply the baseline.
    scanner    The entry points. `focus` skips what cannot be broken, and `cache` what no edit has reached.

docs/contributing.md has the recipe for a new rule.
"""
