"""The three-way merge, hunk by hunk. It places a hunk only where it is certain to belong."""
