"""Moving the series to another release, and the commands that read or add to a port's record.

`pipeline` runs a port. `routes` picks each topic's starting cut from the `ledger`, and `replay` merges the
topics in memory. At a conflict, `causes` and `bisect` say what upstream did, and `stop` checks it out. No
half-done state is stored: `--continue` replays from the start, with the user's resolutions as input.

Then come the scan, the tests and the `review`, and one switch writes the patches, the cuts and the `record`.
"""
