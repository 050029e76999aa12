"""The tool's own version."""


def installed() -> str:
    """What setuptools-scm gave it at build time. A checkout is not built, so it has none."""
    from importlib import metadata

    try:
        return metadata.version("vllm-fork")
    except metadata.PackageNotFoundError:
        return "(run from a checkout)"
