"""The entry point of an installed tool, and of `python -m vllm_fork`."""

import sys


def run() -> int:
    """The installed program. Ctrl-C may come while the modules are still being imported."""
    try:
        from vllm_fork.cli.main import main

        return main()
    except KeyboardInterrupt:
        sys.stderr.write("error: Interrupted.\n")
        return 130


if __name__ == "__main__":
    sys.exit(run())
