"""Upstream's releases: an sdist or a git commit as a cached tree, and a release's official wheel."""
