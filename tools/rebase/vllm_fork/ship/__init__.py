"""Shipping the fork: wheels, a server, images, pull requests and the standalone fork.

A build starts from a `snapshot` of engine/, so it holds no lock while it runs. `wheel` joins the fork's
Python files with the official wheel's kernels. If the fork changes what those are compiled from
(`kernel_inputs`), `kernels` must compile them instead. `server` and `image` install that wheel.
`publication` writes the standalone fork, and `export` patches for other people.

Before a tree goes out, `gate` looks at its test results, and `versions` gives it a version of its own.
"""
