"""What a release changes for an operator. It is read from source: nothing of vLLM is imported."""
