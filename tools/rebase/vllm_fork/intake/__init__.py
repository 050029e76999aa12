"""Taking in work from elsewhere: patches, whole-file overlays and the branch of an existing fork."""
