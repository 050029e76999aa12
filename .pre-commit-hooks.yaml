- id: vllm-drift
  name: vLLM drift scan
  description: Find what a newer vLLM breaks. Reads [tool.vllm-fork.scan] in pyproject.toml.
  entry: vllm-fork scan
  language: python
  # An edit to one file can break another. The scan itself skips those that no edit has reached.
  pass_filenames: false
  types: [text]
  require_serial: true
