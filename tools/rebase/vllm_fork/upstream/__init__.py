"""Releases: fetch, verify, cache, import."""
