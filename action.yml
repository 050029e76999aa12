name: vLLM drift scan
description: Find what a newer vLLM breaks in a plugin, without installing or running either.
branding:
  icon: search
  color: blue

# An input that is left empty takes its value from [tool.vllm-fork.scan] in pyproject.toml.
inputs:
  paths:
    description: Folders or files to scan, one on each line.
  old:
    description: The vLLM release that the code was written for.
  new:
    description: Releases, checkouts or git refs that it must run on, one on each line.
  upstream:
    description: The URL or path of a git repository of vLLM, to name its refs.
  exclude:
    description: Globs of files to leave out, one on each line.
  baseline:
    description: A file of accepted findings.
  sarif:
    description: Also write the findings to this file, for code scanning.

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/drift-cache/vllm-fork/releases
        key: vllm-releases-${{ hashFiles('pyproject.toml', '.github/workflows/*') }}
        restore-keys: vllm-releases-
    - shell: bash
      # Inputs reach the script as variables, so that none of them is read as shell code.
      env:
        XDG_CACHE_HOME: ${{ runner.temp }}/drift-cache
        PYTHON: ${{ steps.python.outputs.python-path }}
        SCAN_PATHS: ${{ inputs.paths }}
        SCAN_OLD: ${{ inputs.old }}
        SCAN_NEW: ${{ inputs.new }}
        SCAN_UPSTREAM: ${{ inputs.upstream }}
        SCAN_EXCLUDE: ${{ inputs.exclude }}
        SCAN_BASELINE: ${{ inputs.baseline }}
        SCAN_SARIF: ${{ inputs.sarif }}
      run: |
        arguments=()
        add() {
          while read -r value; do
            if [ -n "$value" ]; then arguments+=("$1$value"); fi
          done <<< "$2"
        }
        add --old= "$SCAN_OLD"
        add --new= "$SCAN_NEW"
        add --upstream= "$SCAN_UPSTREAM"
        add --exclude= "$SCAN_EXCLUDE"
        add --baseline= "$SCAN_BASELINE"
        add "" "$SCAN_PATHS"
        scan() { "$PYTHON" "$GITHUB_ACTION_PATH/tools/rebase/port.py" scan "$@" "${arguments[@]}"; }
        if [ -n "$SCAN_SARIF" ]; then
          scan --format sarif > "$SCAN_SARIF" || [ $? -eq 1 ]
        fi
        scan --format github
