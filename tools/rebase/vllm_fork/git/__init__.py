"""Git: one runner that ignores the user's configuration, objects held in memory, and remotes."""
