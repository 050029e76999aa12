"""Edits that mend a finding.

A rule attaches a `Repair` only where the edit is mechanical: the same thing under another name or in another
place. Edits replace spans of the user's text, so comments and layout stay. `planner` tries them in memory,
scans again, and keeps those that leave their statement clean.
"""
