#!/usr/bin/env python3
"""Run vllm-fork from a checkout. The first run installs its libraries into the user's cache."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 (this is the check)
        sys.stderr.write("error: port.py needs Python 3.10 or newer.\nhint: Run it with a newer python3.\n")
        sys.exit(4)

    try:
        from vllm_fork.cli.main import main

        sys.exit(main())
    except KeyboardInterrupt:
        sys.stderr.write("error: Interrupted.\n")
        sys.exit(130)
