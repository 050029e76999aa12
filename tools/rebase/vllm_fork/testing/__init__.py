"""Running tests against a tree: the environment, the layout, and the verdicts."""
