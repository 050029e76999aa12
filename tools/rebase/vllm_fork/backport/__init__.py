"""Bringing a change from a later release back to the pin, with what it needs and no more.

`picks` reads what the user named. `copier` copies that onto the stock release, and follows each name
that the copied code uses until the release has it; `editor` does the editing. `callers` finds the stock calls
that a new signature breaks. `pipeline` scans the result, and saves it as a topic.
"""
