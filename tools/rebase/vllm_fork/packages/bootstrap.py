"""The first steps on a Python that has no library and no installer: fetching uv, as the lock pins it.

This is the one index client that is written by hand, because it runs before any other can be had. It can be
crude: the lock's hashes decide what is taken, so it does not matter which index answers.
"""

import base64
import hashlib
import html
import http.client
import io
import re
import urllib.request
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from vllm_fork.errors import CannotRun
from vllm_fork.packages.access import login_for, proxy_for, tls_context
from vllm_fork.packages.lock import LockedPackage
from vllm_fork.packages.settings import NETWORK_HINT, IndexLocation, IndexSettings, local_path, split_login
from vllm_fork.system.files import decode_text
from vllm_fork.system.redaction import public_url

_MAX_BYTES = 256 << 20
_HREF = re.compile(r"""(?i)\bhref\s*=\s*["']?([^"'\s>]+)""")


def unpack_wheel(pin: LockedPackage, folder: Path, fits: Callable[[str], bool]) -> None:
    """For a package that needs no other. `fits` says by a wheel's name whether it runs here."""
    with zipfile.ZipFile(io.BytesIO(_locked_wheel(pin, fits))) as archive:
        archive.extractall(folder)  # zipfile keeps every name inside the folder.
    for script in folder.glob("*.data/scripts/*"):
        script.chmod(0o755)
        (folder / "bin").mkdir(exist_ok=True)
        script.rename(folder / "bin" / script.name)


def _locked_wheel(pin: LockedPackage, fits: Callable[[str], bool]) -> bytes:
    settings = IndexSettings.read(bootstrap=True)
    problem = f"The index has no locked wheel of {pin.name} {pin.version} for this machine."
    for location in settings.locations:
        try:
            for url in _links(location, pin.name, settings):
                name = unquote(urlsplit(url).path).rpartition("/")[2]
                if name.startswith(f"{pin.name}-{pin.version}-") and name.endswith(".whl") and fits(name):
                    _, wheel = _get(url, settings)
                    if hashlib.sha256(wheel).hexdigest() in pin.hashes:
                        return wheel
        except (ValueError, http.client.HTTPException):  # Their text may quote a password.
            problem = f"Cannot get {public_url(location.url)}: the URL or the answer is not valid."
        except OSError as error:
            if getattr(error, "code", None) != 404:
                problem = f"Cannot get {public_url(location.url)}: {getattr(error, 'reason', error)}."
    raise CannotRun(problem, NETWORK_HINT)


def _links(location: IndexLocation, package: str, settings: IndexSettings) -> Iterator[str]:
    url = location.page_of(package)
    if url.endswith(".whl"):
        yield url
        return
    if path := local_path(url):
        yield from (file.as_uri() for file in path.glob("*.whl"))
        page = path / "index.html" if path.is_dir() else path
        if not page.is_file():
            return
        url = page.as_uri()
    base, text = _get(url, settings)
    for href in _HREF.findall(decode_text(text)):
        yield urldefrag(urljoin(base, html.unescape(href))).url


def _get(url: str, settings: IndexSettings) -> tuple[str, bytes]:
    """The URL after redirects, and its content."""
    if path := local_path(url):
        return url, path.read_bytes()
    if settings.offline:
        raise OSError("uv is set to stay offline")
    url, login = split_login(url)
    request = urllib.request.Request(url, headers={"Accept": "text/html, */*", "User-Agent": "vllm-fork"})
    if login := login or login_for(url, settings):
        token = base64.b64encode(":".join(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    proxy = proxy_for(url, settings)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {}),
        urllib.request.HTTPSHandler(context=tls_context(url, settings)),
    )
    with opener.open(request, timeout=settings.timeout) as answer:
        return answer.url, answer.read(_MAX_BYTES)
