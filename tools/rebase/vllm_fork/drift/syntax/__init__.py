"""Python text as syntax trees, parsed piecemeal. Nothing here depends on a release."""
