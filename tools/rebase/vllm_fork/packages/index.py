"""The files that the user's package indexes offer: PEP 503 and PEP 691 pages, and plain folders."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from vllm_fork.errors import CannotRun
from vllm_fork.packages.network import NETWORK_HINT, Network, NotFound, Unreachable
from vllm_fork.packages.settings import Location, Settings, local_path, shown
from vllm_fork.progress import note
from vllm_fork.system.files import decode_text
from vllm_fork.upstream.versions import order_of, tag_of

_SDIST = re.compile(r"(?P<name>[\w.-]+?)-(?P<version>\d[\w.+]*)\.tar\.gz", re.ASCII)
_WHEEL = re.compile(r"(?P<name>[\w.]+)-(?P<version>\d[\w.+]*)(-[\w.]+){3,4}\.whl", re.ASCII)


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


@dataclass(frozen=True)
class Link:
    url: str
    sha256: str | None = None
    yanked: bool = False
    requires_python: str = ""


@dataclass(frozen=True)
class Offer:
    """An sdist or a wheel."""

    filename: str
    tag: str
    link: Link

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    def is_of(self, tag: str) -> bool:
        return order_of(self.tag) == order_of(tag)


def _link(base: str, href: str, sha256: str | None, yanked: bool, requires_python: str | None) -> Link:
    url, fragment = urldefrag(urljoin(base, href.strip()))
    digest = str(sha256 or dict(re.findall(r"(\w+)=(\w+)", fragment)).get("sha256", "")).lower()
    return Link(url, digest or None, yanked, str(requires_python or ""))


class _Anchors(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self.base = base
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        named = dict(attrs)
        with suppress(ValueError):
            if (href := named.get("href")) and tag == "base":
                self.base = urljoin(self.base, href)
            elif href and tag == "a":
                yanked = "data-yanked" in named
                self.links.append(_link(self.base, href, None, yanked, named.get("data-requires-python")))


def _links_in(url: str, page: bytes) -> list[Link]:
    text = decode_text(page)
    try:
        if not text.lstrip().startswith("{"):
            anchors = _Anchors(url)
            anchors.feed(text)
            return anchors.links
        return [
            _link(
                url,
                f["url"],
                f.get("hashes", {}).get("sha256"),
                bool(f.get("yanked")),
                f.get("requires-python"),
            )
            for f in json.loads(text)["files"]
        ]
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError, RecursionError):
        raise Unreachable(url, "it is not a package index page") from None


class Index:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.network = Network(settings)

    def _links(self, location: Location, package: str) -> list[Link]:
        url = location.url
        if not location.flat:
            parts = urlsplit(url)
            url = parts._replace(path=f"{parts.path.rstrip('/')}/{canonical(package)}/").geturl()
        if (path := local_path(url)) and path.is_dir():
            if location.flat or not (path / "index.html").is_file():
                return [Link(file.as_uri()) for file in sorted(path.iterdir())]
            url = (path / "index.html").as_uri()
        elif location.flat and url.endswith((".whl", ".tar.gz")):
            return [Link(url)]
        links = _links_in(*self.network.page(url))
        # A page on the network must not name this machine's files.
        return [link for link in links if path or urlsplit(link.url).scheme in ("http", "https")]

    def _offers_at(self, location: Location, package: str) -> Iterator[Offer]:
        for link in self._links(location, package):
            filename = unquote(urlsplit(link.url).path.rpartition("/")[2])
            match = _SDIST.fullmatch(filename) or _WHEEL.fullmatch(filename)
            if match and canonical(match["name"]) == canonical(package) and (tag := tag_of(match["version"])):
                yield Offer(filename, tag, link)

    def offers(self, package: str, tag: str | None = None) -> list[Offer]:
        """All of a package's files, best location first.

        A location that fails is passed over only if another has the release `tag` (or, with no tag, any).
        """
        offers: list[Offer] = []
        failures: list[Unreachable] = []
        for location in self.settings.locations:
            try:
                here = list(self._offers_at(location, package))
            except NotFound:
                continue
            except Unreachable as failure:
                failures.append(failure)
                continue
            offers += here
            if here and location.final:
                break
        if failures and not any(tag is None or offer.is_of(tag) for offer in offers):
            raise failures[0]
        for passed_over in failures:
            note(f"{passed_over.message} Going on without it.")
        if not offers:
            places = ", ".join(shown(location.url) for location in self.settings.locations)
            raise CannotRun(
                f"No index has {package}. Asked: {places or 'none (no-index is set)'}.", NETWORK_HINT
            )
        return offers

    def download(self, offer: Offer, folder: Path, limit: int, pinned: str | None = None) -> tuple[Path, str]:
        """The file in `folder`, and its sha256, which agrees with the index and with `pinned`."""
        target = folder / offer.filename
        digest = self.network.download(offer.link.url, target, limit)
        for who, wanted in (("the index", offer.link.sha256), ("the pin", pinned)):
            if wanted and wanted != digest:
                raise WrongHash(offer, digest, who, wanted)
        return target, digest


class WrongHash(CannotRun):
    def __init__(self, offer: Offer, found: str, who: str, wanted: str) -> None:
        super().__init__(
            f"{shown(offer.link.url)} has the sha256 {found}, but {who} says {wanted}.",
            "Nothing was kept. Run it again; if the hash stays wrong, check the index and the pin.",
        )
