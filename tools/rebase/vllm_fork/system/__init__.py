"""The machine: files, cache entries, supervised processes and the hiding of secrets.

All of it runs before the tool's libraries are installed, so it uses only the standard library.
"""
