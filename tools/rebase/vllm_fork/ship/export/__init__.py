"""Topics as files for other people: one as a pull request, or the whole series for their build."""
