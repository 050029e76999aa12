name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # The tool's version comes from the history.
          persist-credentials: false
      - name: Make room for the 9 GB test environment
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: .ci/run
