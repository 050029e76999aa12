"""What the tool needs beyond Python and git, installed into its own cache and not the user's Python."""

import functools
import importlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from vllm_fork.errors import CannotRun
from vllm_fork.files import building, cache_dir
from vllm_fork.progress import note
from vllm_fork.upstream.cache import discard, filling, read_seal, seal
from vllm_fork.upstream.versions import in_order, is_final, satisfies

# Keep requirements/tool.txt in step: a test compares them.
LIBRARIES = {
    "matplotlib": "matplotlib>=3.7",
    "packaging": "packaging>=24",
    "tomli": "tomli>=2",
    "yaml": "PyYAML>=6",
}
PROGRAMS = {
    "ruff": "ruff>=0.14",
    "uv": "uv>=0.8",
}
# These need no other package, so their wheels are unpacked without uv.
_SELF_CONTAINED = ("packaging", "PyYAML", "ruff", "tomli", "uv")
_MAX_WHEEL_BYTES = 512 << 20


def _split(requirement: str) -> tuple[str, str]:
    name = re.split(r"[^\w.-]", requirement)[0]
    return name, requirement.removeprefix(name)


def _folder(requirement: str) -> Path:
    name = re.sub(r"[^\w.]+", "_", requirement)
    python = "any" if requirement in PROGRAMS.values() else sys.implementation.cache_tag
    return cache_dir("tools", f"{name}-{python}-{os.uname().machine}")


def require(module: str) -> ModuleType:
    """Import a library of `LIBRARIES`, or a module of one, installing it first if need be."""
    top = module.partition(".")[0]
    if top not in sys.modules:
        requirement = LIBRARIES[top]
        if read_seal(_folder(requirement)) or not _is_importable(requirement):
            sys.path.insert(0, str(_installed(requirement)))
            importlib.invalidate_caches()
    return importlib.import_module(module)


def _is_importable(requirement: str) -> bool:
    from importlib import metadata

    name, bounds = _split(requirement)
    try:
        return satisfies(metadata.version(name) or "", bounds)
    except metadata.PackageNotFoundError:
        return False


def executable(name: str) -> Path:
    """A program of `PROGRAMS`: the user's own if it is recent enough, else ours."""
    beside_python = shutil.which(name, path=os.path.dirname(sys.executable))
    for found in (shutil.which(name), beside_python):
        if found and satisfies(_version_of(found), _split(PROGRAMS[name])[1]):
            return Path(found).absolute()
    return _installed(PROGRAMS[name]) / "bin" / name


@functools.cache
def _version_of(program: str) -> str:
    with suppress(OSError, IndexError, subprocess.TimeoutExpired):
        done = subprocess.run(
            [program, "--version"], capture_output=True, timeout=60, stdin=subprocess.DEVNULL
        )
        return done.stdout.decode(errors="replace").split()[1]
    return ""


def _installed(requirement: str) -> Path:
    folder = _folder(requirement)
    if read_seal(folder):
        return folder
    with filling(folder):
        if not read_seal(folder):
            note(f"Installing {requirement} into {folder.parent}")
            discard(folder)
            with building(folder) as scratch:
                if _split(requirement)[0] in _SELF_CONTAINED:
                    _unpack_newest(requirement, scratch)
                else:
                    run_uv(
                        ["pip", "install", "-q", "--python", sys.executable, "--target", scratch, requirement]
                    )
                seal(
                    scratch, [path for path in scratch.rglob("*") if path.is_file() and path.suffix != ".pyc"]
                )
    return folder


def _unpack_newest(requirement: str, folder: Path) -> None:
    import zipfile

    from vllm_fork.upstream.index import Index
    from vllm_fork.upstream.platforms import wheels_for
    from vllm_fork.upstream.settings import Settings

    name, bounds = _split(requirement)
    index = Index(Settings.read(bootstrap=name == "tomli"))
    python = ".".join(map(str, sys.version_info[:3]))
    usable = {
        offer.tag: offer
        for offer in reversed(wheels_for(index.offers(name), sys.version_info.minor))
        if is_final(offer.tag)
        and not offer.link.yanked
        and satisfies(offer.tag, bounds)
        and satisfies(python, offer.link.requires_python)
    }
    if not usable:
        raise CannotRun(
            f"The index has no wheel of {requirement} for this machine.", f"Install {name} yourself."
        )
    wheel, _ = index.download(usable[in_order(usable)[-1]], folder.parent, _MAX_WHEEL_BYTES)
    try:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)  # zipfile keeps every name inside the folder.
    except zipfile.BadZipFile:
        raise CannotRun(f"{wheel.name} is damaged.", "Check what your index serves.") from None
    for script in folder.glob("*.data/scripts/*"):
        script.chmod(0o755)
        (folder / "bin").mkdir(exist_ok=True)
        script.rename(folder / "bin" / script.name)


def uv_environment() -> dict[str, str]:
    """A whole environment, in which uv follows the same index settings as this tool, pip's included."""
    from vllm_fork.upstream.settings import Settings, local_path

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
