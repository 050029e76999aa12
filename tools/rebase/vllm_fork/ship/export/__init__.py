"""Topics as files for other people: one as a pull request, or the whole series for their build.

`pull_request` does the first. `selection` finds the topics that this one needs, and `harness` leaves out the
fork's test helpers. `topic` stacks the rest on upstream and checks it (`lint`, `hooks`); `mail` and `body`
write it. `series` does the second. Both write through `folder`, which never replaces an edited file.
"""
