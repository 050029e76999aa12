"""Python packages: the user's index settings, the index, uv, virtual environments and the tool's own lock.

`settings` merges pip's and uv's configuration. `index` reads the indexes with it, and `variables` hands it
to installers, so that all of them take a package from the same place.
"""
