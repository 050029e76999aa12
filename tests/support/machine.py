"""A machine with no index settings and an empty cache, whatever the real one has."""

import os
import sys

from support.fake_index import FakeIndex


def isolate(monkeypatch, folder):
    """Returns the only index that is configured."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "XDG_")) or name.upper().endswith("_PROXY") or name == "NETRC":
            monkeypatch.delenv(name)
    index = FakeIndex(folder / "index")
    (folder / "home").mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    for name, text in {
        # This index cannot supply the tool's libraries, so `env python3` must find a Python that has them.
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
        "HOME": folder / "home",
        "XDG_CACHE_HOME": folder / "cache",
        "XDG_CONFIG_DIRS": folder / "system",
        "PIP_CONFIG_FILE": os.devnull,
        "UV_NO_CONFIG": 1,
        "UV_PYTHON_DOWNLOADS": "never",
        "PIP_INDEX_URL": index.url,
    }.items():
        monkeypatch.setenv(name, str(text))
    return index
