"""Keeps a downstream fork of vLLM alive."""
