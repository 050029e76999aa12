"""A file per verb. Verbs parse, call and print."""
