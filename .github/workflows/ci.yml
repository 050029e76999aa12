name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

# Together the jobs run every step of tests/run.
jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: python3 tests/run lint format types series

  tool:
    name: tool (Python ${{ matrix.python }})
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.x"] # The oldest that pyproject.toml allows, and the newest.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # The tool's version comes from the history.
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: ${{ matrix.python }}
      - run: python3 tests/run tool

  topics:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Make room for the 9 GB test environment
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      # Each result's file name is a hash of all that it depends on, so an older cache is safe to restore.
      - name: Cache the results on stock
        uses: actions/cache@0057852bfaa89a56745cba8c7296529d2fc39830 # v4.3.0
        with:
          path: ~/.cache/vllm-fork/stock-results
          key: stock-results-${{ hashFiles('fork.toml') }}-${{ github.run_id }}
          restore-keys: stock-results-${{ hashFiles('fork.toml') }}-
      - run: python3 tests/run topics
