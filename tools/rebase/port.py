#!/usr/bin/env python3
"""Run vllm-fork from a checkout, with nothing installed."""

import sys

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 (this is the check)
        sys.stderr.write("error: port.py needs Python 3.10 or newer.\nhint: Run it with a newer python3.\n")
        sys.exit(4)

    from vllm_fork.cli.main import main

    sys.exit(main())
