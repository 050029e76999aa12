"""Runs uv."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from vllm_fork.errors import CannotRun
from vllm_fork.packages.toolbox import executable
from vllm_fork.system.cache import cache_dir


def uv_environment() -> dict[str, str]:
    """A whole environment, in which uv follows the same index settings as this tool, pip's included."""
    from vllm_fork.packages.settings import Settings, local_path

    settings = Settings.read()
    dropped = (
        "UV_INDEX",
        "UV_INDEX_URL",
        "UV_EXTRA_INDEX_URL",
        "UV_FIND_LINKS",
        "UV_SYSTEM_PYTHON",
        "UV_PYTHON",
    )
    environment = {name: text for name, text in os.environ.items() if name not in dropped}
    # pip passes over a folder that is missing; uv would stop.
    present = [at for at in settings.locations if not (path := local_path(at.url)) or path.exists()]
    indexes = [at for at in present if not at.flat]
    if indexes:
        environment["UV_INDEX"] = " ".join(at.url_with_login for at in indexes)
        environment["UV_DEFAULT_INDEX"] = indexes[-1].url_with_login
    else:
        (nothing := cache_dir("empty-index")).mkdir(parents=True, exist_ok=True)
        environment["UV_DEFAULT_INDEX"] = nothing.as_uri()
    if flat := [at.url_with_login for at in present if at.flat]:
        environment["UV_FIND_LINKS"] = ",".join(flat)
    if not any(at.final for at in indexes[:-1]):
        environment.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")  # As pip chooses.
    elif len(indexes) > 1:
        environment.setdefault("UV_INDEX_STRATEGY", "first-index")
    if certificates := os.path.expanduser(settings.certificates or ""):
        environment["SSL_CERT_DIR" if os.path.isdir(certificates) else "SSL_CERT_FILE"] = certificates
    if settings.client_certificate:
        environment["SSL_CLIENT_CERT"] = os.path.expanduser(settings.client_certificate)
    if settings.trusted_hosts:
        environment["UV_INSECURE_HOST"] = " ".join(settings.trusted_hosts)
    if settings.proxy:
        environment |= dict.fromkeys(
            ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), settings.proxy
        )
    environment.setdefault("UV_HTTP_TIMEOUT", str(max(int(settings.timeout), 1)))
    return environment


def run_uv(arguments: Sequence[str | Path], *, show_progress: bool = False) -> str:
    """uv's stdout. With `show_progress` and a terminal, uv draws its own bars there."""
    live = show_progress and sys.stderr.isatty()
    done = subprocess.run(
        [executable("uv"), *arguments],
        env=uv_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if live else subprocess.PIPE,
        text=True,
        errors="replace",
    )
    if done.returncode:
        said = re.sub(r"://[^/\s]*@", "://", "\n".join((done.stderr or "").strip().splitlines()[-15:]))
        raise CannotRun(
            f"uv {arguments[0]} failed" + (f":\n{said}" if said else ", as it says above."),
            "Put right what uv names (often the network or a full disk), then run the command again.",
        )
    return done.stdout
