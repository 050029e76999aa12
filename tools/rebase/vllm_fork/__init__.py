"""Keeps a downstream fork of vLLM alive."""

from vllm_fork import aliases

aliases.install()
