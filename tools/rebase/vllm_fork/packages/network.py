"""Index pages and downloads, over HTTP or from file: URLs, with retries."""

import hashlib
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import BinaryIO, TypeVar

import httpx2 as httpx

from vllm_fork.errors import CannotRun
from vllm_fork.packages.access import login_for, proxy_for, tls_context
from vllm_fork.packages.settings import NETWORK_HINT, IndexSettings, Login, local_path, split_login
from vllm_fork.progress import Bar, note
from vllm_fork.system.redaction import public_url

MAX_PAGE_BYTES = 64 << 20
MAX_WAIT_SECONDS = 120
# A long timeout is meant for slow answers: a host that never picks up is given up early.
_CONNECT_SECONDS = 8
_MAX_REDIRECTS = 10
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
T = TypeVar("T")


class Unreachable(CannotRun):
    retry_after = 0.0  # The seconds that the server asked us to wait.

    def __init__(self, url: str, reason: str, hint: str = NETWORK_HINT, *, transient: bool = False) -> None:
        super().__init__(f"Cannot get {public_url(url)}: {reason}.", hint)
        self.transient = transient


class NotFound(Unreachable):
    pass


class NoConnection(Unreachable):
    """Nobody is there, as when the machine is offline."""


def _chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            yield chunk


def _local_response(url: str, path: Path) -> httpx.Response:
    if not path.is_file():
        raise NotFound(url, "there is no such file")
    headers = {"Content-Length": str(path.stat().st_size)}
    return httpx.Response(200, headers=headers, content=_chunks_of(path))


def _root_cause(error: BaseException) -> BaseException:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error


def _failure(url: str, error: httpx.RequestError) -> Unreachable:
    cause = _root_cause(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        hint = "Name your certificate authority's file in PIP_CERT or SSL_CERT_FILE."
        return Unreachable(url, f"its certificate is not trusted ({cause.verify_message})", hint)
    if isinstance(error, httpx.ConnectTimeout):
        return NoConnection(url, "the host does not answer")
    if isinstance(error, httpx.TimeoutException):
        return Unreachable(url, "it timed out", transient=True)
    if isinstance(error, httpx.ProxyError):
        return NoConnection(url, f"the proxy answered {error}")
    if isinstance(error, httpx.ConnectError):
        reason = str(getattr(cause, "strerror", None) or error)
        # A refused connection or an unknown host means no network, which waiting does not cure.
        return NoConnection(url, reason, transient=isinstance(cause, ConnectionResetError | ssl.SSLEOFError))
    return Unreachable(url, "the response was truncated or garbled", transient=True)


def _retry_after(text: str) -> float:
    """The header holds seconds, or a date."""
    if text.isdecimal():
        return float(text)
    date = parsedate_tz(text)
    return mktime_tz(date) - time.time() if date else 0


def _refusal(url: str, response: httpx.Response) -> Unreachable:
    status = response.status_code
    reason = f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in (404, 410):
        return NotFound(url, reason)
    if status in (401, 403, 407):
        hint = "Check the credentials in the index's URL, in ~/.netrc or in UV_INDEX_<NAME>_PASSWORD."
        return Unreachable(url, reason, hint)
    wait = _retry_after(response.headers.get("Retry-After", ""))
    if wait > MAX_WAIT_SECONDS:
        return Unreachable(
            url, f"{reason}, and asks to wait {wait:.0f} s", "Wait that long, then run the command again."
        )
    refusal = Unreachable(url, reason, transient=status in (408, 429) or status >= 500)
    refusal.retry_after = wait
    return refusal


class Network:
    def __init__(self, settings: IndexSettings) -> None:
        self.settings = settings

    def page(self, url: str) -> tuple[str, bytes]:
        """The URL that an index page's links are relative to, and the page."""
        return self._retried(lambda: self._read_page(url))

    def download(self, url: str, target: Path, limit: int) -> str:
        """Save a file, going on from where a cut left it. Returns its sha256."""
        with target.open("wb") as file, Bar(f"Downloading {target.name}", in_bytes=True) as bar:
            self._retried(lambda: self._append_rest(url, file, limit, bar))
        digest = hashlib.sha256()
        for chunk in _chunks_of(target):
            digest.update(chunk)
        return digest.hexdigest()

    def _read_page(self, url: str) -> tuple[str, bytes]:
        page = bytearray()
        with self._open(url, {"Accept": _ACCEPT}) as (final_url, response):
            for chunk in response.iter_bytes():
                page += chunk
                if len(page) > MAX_PAGE_BYTES:
                    raise Unreachable(url, f"the page is larger than {MAX_PAGE_BYTES >> 20} MiB")
        return final_url, bytes(page)

    def _append_rest(self, url: str, file: BinaryIO, limit: int, bar: Bar) -> None:
        headers = {"Accept-Encoding": "identity"}
        if file.tell():
            headers["Range"] = f"bytes={file.tell()}-"
        with self._open(url, headers) as (_, response):
            if response.status_code != httpx.codes.PARTIAL_CONTENT:
                file.seek(0)
                file.truncate()
            if length := response.headers.get("Content-Length"):
                bar.total = file.tell() + int(length)
            # Raw, since some servers label a .tar.gz as gzip-encoded.
            for chunk in response.iter_raw():
                if max(file.tell() + len(chunk), bar.total or 0) > limit:
                    raise Unreachable(url, f"it is larger than {limit >> 20} MiB", "Check the index.")
                file.write(chunk)
                bar.show(file.tell())

    def _retried(self, attempt: Callable[[], T]) -> T:
        for number in range(self.settings.retries):
            try:
                return attempt()
            except Unreachable as error:
                if not error.transient:
                    raise
                backoff = min(0.25 * 2**number, 8)
                wait = max(backoff, error.retry_after)
                note(f"{error.message} Trying again in {wait:.3g} s.")
                time.sleep(wait)
        return attempt()

    def _client(self, url: str, login: Login | None) -> httpx.Client:
        settings = self.settings
        return httpx.Client(
            auth=login or login_for(url, settings),
            verify=tls_context(url, settings),
            proxy=proxy_for(url, settings),
            timeout=httpx.Timeout(settings.timeout, connect=min(settings.timeout, _CONNECT_SECONDS)),
            headers={"User-Agent": "vllm-fork"},
            trust_env=False,
        )

    @contextmanager
    def _open(self, url: str, headers: dict[str, str]) -> Iterator[tuple[str, httpx.Response]]:
        """The URL after redirects, and its answer. Each hop gets its own login, proxy and certificates."""
        if path := local_path(url):
            yield url, _local_response(url, path)
            return
        if self.settings.offline:
            raise NoConnection(url, "uv is set to stay offline", "Unset UV_OFFLINE, or `offline` in uv.toml.")
        try:
            for _ in range(_MAX_REDIRECTS):
                url, login = split_login(url)
                with self._client(url, login) as client, client.stream("GET", url, headers=headers) as answer:
                    if answer.is_success:
                        yield url, answer
                        return
                    if not answer.next_request:
                        raise _refusal(url, answer)
                    url = str(answer.next_request.url)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError, ImportError):
            # The error's own text may quote a password. ImportError is how httpx refuses a SOCKS proxy.
            raise Unreachable(url, "the URL, a redirect or the proxy is not valid http or https") from None
        except httpx.RequestError as error:
            raise _failure(url, error) from None
        raise Unreachable(url, "it redirects without end")
