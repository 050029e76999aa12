"""Taking in work from elsewhere: patches, whole-file overlays and the branch of an existing fork.

`importer` runs an import. `inputs` and `mail` read the user's files into `items`. A patch rarely says which
release it was cut against, so `bases` searches for one that it applies to exactly (`applier`, `matcher`), and
`overlays` for the one that a whole file was copied from. From there `placement` carries the change to the pin
with the same merge as a port. What does not fit is refused, skipped, or checked out for a person (`stop`).

`new_fork` is `init`. With `branches` and `adoption` it turns the commits of an existing fork into topics.
"""
