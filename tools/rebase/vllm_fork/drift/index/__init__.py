"""What is worked out once for a release, or for a pair of them, and then kept in the user's cache.

All of it is made from text, with no parsing, because it has to cover every file of upstream.
"""
