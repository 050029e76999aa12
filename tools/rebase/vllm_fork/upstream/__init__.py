"""Upstream's releases: an sdist or a git commit as a cached tree, and a release's official wheel.

`release` has the interface, and there are two sources behind it. `archives` downloads an sdist and turns it
into one commit (`tarball`), with the same id on any machine. `clones` takes real commits from a cached
`mirror` of a git repository. `wheels` fetches the wheel that supplies the compiled kernels.
"""
