"""HTTP and file: URLs with the user's credentials, certificates and proxies, and retries."""

import base64
import functools
import gzip
import hashlib
import http.client
import netrc
import os
import socket
import ssl
import time
import urllib.error
import urllib.request
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, TypeVar
from urllib.parse import quote, urljoin, urlsplit

from vllm_fork.errors import BadInput, CannotRun
from vllm_fork.packages.settings import Login, Settings, local_path, shown, split_login
from vllm_fork.progress import Bar, note, size

MAX_PAGE_BYTES = 64 << 20
_CONNECT_SECONDS = 8
_MAX_REDIRECTS = 10
_CHUNK = 1 << 18
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
NETWORK_HINT = (
    "Check the network and your index settings (PIP_INDEX_URL, pip.conf, uv.toml), then run it again."
)
T = TypeVar("T")


class Unreachable(CannotRun):
    def __init__(self, url: str, reason: str, hint: str = NETWORK_HINT, *, transient: bool = False) -> None:
        super().__init__(f"Cannot get {shown(url)}: {reason}.", hint)
        self.transient = transient


class NotFound(Unreachable):
    pass


@dataclass(frozen=True)
class Response:
    url: str  # After redirects.
    body: BinaryIO
    headers: Mapping[str, str]
    resumed: bool = False

    @property
    def length(self) -> int | None:
        text = self.headers.get("content-length", "")
        return int(text) if text.isdecimal() else None

    def chunks(self) -> Iterator[bytes]:
        received = 0
        while True:
            with _translated(self.url):
                chunk = self.body.read(_CHUNK)
            if not chunk:
                break
            received += len(chunk)
            yield chunk
        if self.length is not None and received < self.length:
            reason = f"the download was cut after {size(received)} of {size(self.length)}"
            raise Unreachable(self.url, reason, transient=True)


@contextmanager
def _translated(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            hint = "Name your certificate authority's file in PIP_CERT or SSL_CERT_FILE."
            raise Unreachable(url, f"its certificate is not trusted ({cause.verify_message})", hint) from None
        if isinstance(cause, FileNotFoundError | NotADirectoryError):
            raise NotFound(url, "there is no such file") from None
        if isinstance(cause, ValueError | http.client.InvalidURL):  # Their text may quote a password.
            raise Unreachable(url, "the URL, a redirect or the proxy setting is not valid") from None
        if isinstance(cause, http.client.HTTPException):
            raise Unreachable(url, "the answer was cut or garbled", transient=True) from None
        # A refused connection or an unknown host means no network, which waiting does not cure.
        transient = isinstance(cause, ConnectionResetError | BrokenPipeError | TimeoutError | ssl.SSLEOFError)
        raise Unreachable(url, str(getattr(cause, "strerror", "") or cause), transient=transient) from None


def _connect(address: tuple[str, int], timeout: float, *_: object) -> socket.socket:
    """A long timeout is meant for slow answers: a host that never picks up is given up early."""
    try:
        connection = socket.create_connection(address, min(timeout, _CONNECT_SECONDS))
    except TimeoutError:
        raise OSError("the host does not answer") from None
    connection.settimeout(timeout)
    return connection


class _Transport(urllib.request.AbstractHTTPHandler):
    """Unlike urllib's default handlers, this follows no redirect and opens nothing but HTTP."""

    def __init__(self, context: Callable[[], ssl.SSLContext]) -> None:
        super().__init__()
        self._context = context

    def _open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        def connection(host: str, timeout: float) -> http.client.HTTPConnection:
            made = (
                http.client.HTTPSConnection(host, timeout=timeout, context=self._context())
                if request.type == "https"
                else http.client.HTTPConnection(host, timeout=timeout)
            )
            made._create_connection = _connect  # type: ignore[attr-defined]
            return made

        return self.do_open(connection, request)  # type: ignore[arg-type]

    http_open = https_open = _open
    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


class Network:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @functools.cached_property
    def _verifying(self) -> ssl.SSLContext:
        context = self._with_client_certificate(ssl.create_default_context())
        if path := os.path.expanduser(self.settings.certificates or ""):
            try:
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
            except OSError:
                raise BadInput(f"{path} holds no certificates.", "Correct pip's `cert` setting.") from None
        return context

    def _with_client_certificate(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if path := os.path.expanduser(self.settings.client_certificate or ""):
            try:
                context.load_cert_chain(path)
            except OSError:
                hint = "Correct PIP_CLIENT_CERT or SSL_CLIENT_CERT."
                raise BadInput(f"{path} is not a certificate with its key.", hint) from None
        return context

    def _context(self, url: str) -> ssl.SSLContext:
        _, host, port = _origin(url)
        trusted = {name.rpartition("://")[2].rstrip("/").lower() for name in self.settings.trusted_hosts}
        if not trusted & {"*", host, f"{host}:{port}", f"[{host}]", f"[{host}]:{port}"}:
            return self._verifying
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return self._with_client_certificate(context)

    def _login(self, url: str) -> Login | None:
        """Looked up for each request by its own host, so that a redirect carries nothing along."""
        here = [known for known in self.settings.locations if _origin(known.url) == _origin(url)]
        logins = [(url.startswith(known.url) * len(known.url), known.login) for known in here if known.login]
        login = max(logins, key=lambda pair: pair[0])[1] if logins else None
        if login and login[1]:
            return login
        try:
            hosts = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
        except (OSError, netrc.NetrcParseError, UnicodeError):
            return login
        entry = hosts.get(urlsplit(url).hostname or "") or (hosts.get("default") if here else None)
        return (entry[0], entry[2] or "") if entry and (not login or login[0] == entry[0]) else login

    def _request(self, url: str, headers: dict[str, str]) -> http.client.HTTPResponse:
        url, login = split_login(url)
        if login := login or self._login(url):
            headers = headers | {
                "Authorization": f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
            }
        proxies = urllib.request.getproxies()
        scheme = urlsplit(url).scheme
        proxy = self.settings.proxy or proxies.get(scheme) or proxies.get("all")
        opener = urllib.request.OpenerDirector()
        opener.addheaders = [("User-Agent", "vllm-fork")]
        opener.add_handler(urllib.request.ProxyHandler({scheme: proxy} if proxy else {}))
        opener.add_handler(urllib.request.UnknownHandler())
        opener.add_handler(_Transport(lambda: self._context(url)))
        request = urllib.request.Request(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers=headers)
        answer: http.client.HTTPResponse = opener.open(request, timeout=self.settings.timeout)
        return answer

    def _open(self, url: str, headers: dict[str, str]) -> Response:
        if path := local_path(url):
            with _translated(url):
                return Response(url, path.open("rb"), {"content-length": str(path.stat().st_size)})
        if self.settings.offline:
            raise Unreachable(url, "uv is set to stay offline", "Unset UV_OFFLINE, or `offline` in uv.toml.")
        for _ in range(_MAX_REDIRECTS):
            with _translated(url):
                answer = self._request(url, headers)
                if answer.status in (200, 206):
                    named = {name.lower(): text for name, text in answer.getheaders()}
                    return Response(url, answer, named, resumed=answer.status == 206)
                answer.close()
                if answer.status not in (301, 302, 303, 307, 308):
                    raise _refusal(url, answer.status)
                url = urljoin(url, answer.getheader("Location", ""))
        raise Unreachable(url, "it redirects without end")

    def _retrying(self, attempt: Callable[[], T]) -> T:
        for number in range(self.settings.retries):
            try:
                return attempt()
            except Unreachable as error:
                if not error.transient:
                    raise
                note(f"{error.message} Trying again.")
                time.sleep(min(0.25 * 2**number, 8))
        return attempt()

    def page(self, url: str) -> tuple[str, bytes]:
        """An index page, and the URL that its links are relative to."""

        def attempt() -> tuple[str, bytes]:
            response = self._open(url, {"Accept": _ACCEPT, "Accept-Encoding": "gzip"})
            data = BytesIO()
            with response.body:
                for chunk in response.chunks():
                    if data.tell() <= MAX_PAGE_BYTES:
                        data.write(chunk)
                    else:
                        break
            page = data.getvalue()
            if response.headers.get("content-encoding") == "gzip":
                try:
                    page = gzip.GzipFile(fileobj=BytesIO(page)).read(MAX_PAGE_BYTES + 1)
                except (OSError, EOFError, zlib.error):
                    raise Unreachable(url, "the answer was cut or garbled", transient=True) from None
            if len(page) > MAX_PAGE_BYTES:
                raise Unreachable(url, f"the page is larger than {MAX_PAGE_BYTES >> 20} MiB")
            return response.url, page

        return self._retrying(attempt)

    def download(self, url: str, target: Path, limit: int) -> str:
        """Save a file, going on from where a cut left it. Returns its sha256."""
        digest = hashlib.sha256()

        def attempt() -> None:
            nonlocal digest
            response = self._open(url, {"Range": f"bytes={file.tell()}-"} if file.tell() else {})
            if not response.resumed:
                digest = hashlib.sha256()
                file.seek(0)
                file.truncate()
            bar.total = response.length and file.tell() + response.length
            with response.body:
                for chunk in response.chunks():
                    if max(file.tell() + len(chunk), bar.total or 0) > limit:
                        raise Unreachable(url, f"it is larger than {limit >> 20} MiB", "Check the index.")
                    file.write(chunk)
                    digest.update(chunk)
                    bar.show(file.tell())

        with target.open("wb") as file, Bar(f"Downloading {target.name}", in_bytes=True) as bar:
            self._retrying(attempt)
        return digest.hexdigest()


def _refusal(url: str, status: int) -> Unreachable:
    reason = f"the server answered {status} {http.client.responses.get(status, '')}".strip()
    if status in (404, 410):
        return NotFound(url, reason)
    if status in (401, 403, 407):
        hint = "Check the credentials in the index's URL, in ~/.netrc or in UV_INDEX_<NAME>_PASSWORD."
        return Unreachable(url, reason, hint)
    return Unreachable(url, reason, transient=status in (408, 429) or status >= 500)
