"""A container image that holds the fork's wheel, built by docker, podman or buildah."""

import argparse
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.packages import lock
from vllm_fork.packages.access import configured_proxy, login_for
from vllm_fork.packages.settings import IndexSettings, local_path
from vllm_fork.packages.tools import pins_of
from vllm_fork.packages.variables import for_pip, for_uv
from vllm_fork.progress import note
from vllm_fork.series.fork import Fork
from vllm_fork.ship.kernels import Target
from vllm_fork.ship.snapshot import take_snapshot
from vllm_fork.ship.wheel import BuiltWheel, build_to_ship
from vllm_fork.system.cache import cache_dir
from vllm_fork.system.files import link_or_copy, read_text

BUILDERS = ("docker", "podman", "buildah")
OFFICIAL_IMAGE = "docker.io/vllm/vllm-openai"
OVER_OFFICIAL = "Dockerfile.official"
ON_ANY_BASE = "Dockerfile.any-base"
INSTALL = "install-wheel.sh"
_PATH_WORD = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"([\w.-]+(:\d+)?/)?{_PATH_WORD}(/{_PATH_WORD})*(:\w[\w.-]{{0,127}})?(@sha256:[0-9a-f]{{64}})?", re.ASCII
)
_PATIENCE_S = 60
_UV_LOCK = "uv.txt"
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}  # The builders' names, and the wheels'.


@dataclass(frozen=True)
class ImageRequest:
    target: Target
    tag: str | None = None
    base: str | None = None  # Any image, to install the wheel and its dependencies on.
    official: str | None = None  # A mirror of the release's official image.
    builder: str | None = None
    options: Sequence[str] = ()  # For the builder.
    allow_unproven: bool = False


@dataclass(frozen=True)
class BuiltImage:
    tag: str
    builder: str
    labels: dict[str, str]


def require_image_name(name: str) -> None:
    if len(name) > 400 or name.startswith("-") or not _NAME.fullmatch(name):
        raise BadInput(
            f"{name!r} is not the name of an image.", "Write it in lower case, as NAME or NAME:TAG."
        )


def machine_of(options: Sequence[str]) -> str:
    """The processor that the builder will build for, given these options."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--platform", "--arch", action="append", nargs="?", const="", default=[])
    named, _ = parser.parse_known_args(options)
    chosen = ",".join(named.platform) or os.environ.get("DOCKER_DEFAULT_PLATFORM") or platform.machine()
    if "," in chosen:
        raise BadInput(
            f"An image holds one wheel, so it cannot be built for {chosen} at once.",
            "Build each platform under a tag of its own, and join them in a manifest.",
        )
    architecture = chosen.removeprefix("linux/").partition("/")[0]
    if not re.fullmatch(r"\w+", architecture):
        raise BadInput(f"{chosen!r} is not a platform.", "Write it as linux/amd64 or linux/arm64.")
    return _MACHINES.get(architecture, architecture)


def _why_unusable(builder: str) -> str | None:
    if not shutil.which(builder):
        return "is not installed"
    try:
        done = subprocess.run(
            [builder, "info"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_S,
        )
    except subprocess.TimeoutExpired:
        return "does not answer"
    said = done.stderr.strip().partition("\n")[0]
    return f"does not work ({said})" if done.returncode else None


def find_builder(wanted: str | None) -> str:
    """The first that works: a docker client is often there without its daemon."""
    reasons = []
    builders = [wanted] if wanted else BUILDERS
    for builder in builders:
        if not (reason := _why_unusable(builder)):
            return builder
        reasons.append(f"{builder} {reason}")
    raise CannotRun(
        f"Nothing here can build an image: {'; '.join(reasons)}.", "Install or start one of them."
    )


def docker_file(fork: Fork, name: str) -> Path:
    """The fork's own, else the one that came with this tool."""
    tool = Path(__file__).resolve().parents[2]
    homes = [fork.home]
    if (tool / "port.py").exists():  # A checkout: a standalone fork's, or the project's own.
        homes += [tool, tool.parent.parent]
    places = [home / "docker" / name for home in (*homes, tool / "share/vllm-fork")]
    with suppress(metadata.PackageNotFoundError):
        places += [
            Path(str(file.locate())) for file in metadata.files("vllm-fork") or () if file.name == name
        ]
    if found := next(filter(Path.is_file, places), None):
        return found
    raise CannotRun(f"docker/{name} is neither in the fork nor with this tool.", "Install the tool again.")


def default_tag(wheel: BuiltWheel) -> str:
    name = re.sub(r"[._]", "-", wheel.record["name"].lower())
    return f"vllm-{name}:{wheel.version.replace('+', '-')}"


def labels(wheel: BuiltWheel, base: str) -> dict[str, str]:
    record = wheel.record
    pin = record["pin"]
    return {
        "org.opencontainers.image.title": f"vllm-{record['name']}",
        "org.opencontainers.image.version": wheel.version,
        "org.opencontainers.image.revision": record["head"],
        # The base's own would pair upstream's repository with the fork's commit.
        "org.opencontainers.image.source": "",
        "org.opencontainers.image.base.name": base,
        "vllm-fork.pin": pin["tag"],
        "vllm-fork.pin.hash": pin["sha256"] or pin["commit"],
        "vllm-fork.topics": ",".join(topic["name"] for topic in record["topics"]),
        "vllm-fork.device": " ".join(filter(None, [record["device"], record["kernels"].get("isa")])),
    }


def _settings_for_build(settings: IndexSettings) -> IndexSettings:
    """Without what names this machine, which the build cannot reach. Logins from netrc go into the URLs."""
    remote = [location for location in settings.locations if not local_path(location.url)]
    locations = tuple(replace(location, login=login_for(location.url, settings)) for location in remote)
    proxy = configured_proxy("https", settings)
    if proxy and urlsplit(proxy).hostname in ("localhost", "127.0.0.1", "::1"):
        proxy = None
    return replace(settings, locations=locations, proxy=proxy, certificates=None, client_certificate=None)


def _secrets(folder: Path) -> list[str]:
    """The user's index settings, which may hold a password and so must reach no layer."""
    settings = IndexSettings.read()
    in_build = _settings_for_build(settings)
    env = for_pip(in_build) | for_uv(in_build)
    env |= {name: os.environ[name] for name in ("NO_PROXY", "no_proxy") if name in os.environ}
    secrets = {"index": folder / "index"}
    secrets["index"].write_text("".join(f"export {k}={shlex.quote(v)}\n" for k, v in env.items()))
    # install-wheel.sh names these to the installer.
    files = {
        "certificates": settings.certificates or os.environ.get("SSL_CERT_FILE"),
        "client-certificate": settings.client_certificate,
    }
    for name, file in files.items():
        if file and os.path.isfile(os.path.expanduser(file)):
            secrets[name] = shutil.copyfile(os.path.expanduser(file), folder / name)
    return [f"--secret=id={name},src={path}" for name, path in secrets.items()]


def build_image(
    builder: str, files: Sequence[Path], wheel: BuiltWheel, base: str, tag: str, options: Sequence[str]
) -> None:
    """`files` are the Dockerfile, then what it needs. Nothing else of the fork enters the context."""
    arguments = {"BASE": base, "RELEASE": wheel.version.partition("+")[0], "PYTHON": wheel.python_bounds}
    with tempfile.TemporaryDirectory(prefix=".image-", dir=cache_dir("ship")) as scratch:
        context = Path(scratch, "context")
        link_or_copy(wheel.path, context / wheel.path.name)
        for file in files:
            (context / file.name).write_text(read_text(file), encoding="utf-8")  # sh cannot read CRLF.
        if files[0].name == ON_ANY_BASE:
            (context / _UV_LOCK).write_text(lock.render(pins_of("uv")))
        declared = re.findall(r"(?m)^ARG (\w+)", read_text(files[0]))
        command = [
            *(builder, "build", f"--file={context / files[0].name}", f"--tag={tag}"),
            *(f"--build-arg={name}={value}" for name, value in arguments.items() if name in declared),
            *(f"--label={name}={value}" for name, value in labels(wheel, base).items()),
            *_secrets(Path(scratch)),
            *options,
            str(context),
        ]
        note(f"Building {tag} on {base} with {builder}")
        env = {**os.environ, "DOCKER_BUILDKIT": "1"}
        with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=sys.__stderr__) as process:
            try:
                process.wait()
            except KeyboardInterrupt:
                process.terminate()  # Not killed, so that it can remove its working container.
                process.wait()
                raise
    if process.returncode:
        raise CannotRun(f"{builder} could not build the image.", "Fix what it reports above, and try again.")


def image_of_fork(fork: Fork, request: ImageRequest) -> BuiltImage:
    """All that can be refused is checked before the wheel is built, which can take hours."""
    target = request.target.for_image(machine_of(request.options))
    dockerfile = ON_ANY_BASE if request.base else OVER_OFFICIAL
    files = [docker_file(fork, name) for name in (dockerfile, INSTALL)]
    builder = find_builder(request.builder)
    snapshot = take_snapshot(fork)
    wheel = build_to_ship(fork, snapshot, target, request.allow_unproven)
    base = request.base or request.official or f"{OFFICIAL_IMAGE}:v{snapshot.release}"
    tag = request.tag or default_tag(wheel)
    build_image(builder, files, wheel, base, tag, request.options)
    return BuiltImage(tag, builder, labels(wheel, base))
