"""The drift scanner: what applies cleanly to a new release, and breaks when it runs."""
