"""What upstream changed in and under a topic, also where the merge was clean.

`footprint` finds the code that a topic patches, calls or bypasses. `differences` compares each such place
between the releases, and `ranking` orders them for reading.
"""
