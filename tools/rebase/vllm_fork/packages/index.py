"""The files that the user's package indexes offer: PEP 503 and PEP 691 pages, and plain folders.

unearth reads the pages. Its finder is not used, since that passes over an index that fails.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

import unearth
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from unearth.collector import IndexPage, parse_html_page, parse_json_response

from vllm_fork.errors import CannotRun
from vllm_fork.packages.access import login_for
from vllm_fork.packages.network import Network, NoConnection, NotFound, Unreachable
from vllm_fork.packages.settings import NETWORK_HINT, IndexLocation, IndexSettings, local_path
from vllm_fork.progress import note
from vllm_fork.system.files import decode_text
from vllm_fork.system.redaction import public_url

# PEP 592 allows the attribute to have no value, which unearth takes for "not yanked".
_YANKED_WITHOUT_REASON = re.compile(r"(?i)\sdata-yanked(?![\w-]|\s*=)")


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
    rank: int = field(default=0, compare=False)  # Its location's place in the search order.

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def version(self) -> Version:
        return Version(self.tag)

    def is_of(self, tag: str) -> bool:
        """As pip's `==`: 1.0+cu129 is of 1.0, but 1.0 is not of 1.0+cu129."""
        try:
            return Specifier(f"=={tag}").contains(self.version, prereleases=True)
        except ValueError:
            return False


class WrongHash(CannotRun):
    def __init__(self, offer: Offer, found: str, who: str, wanted: str) -> None:
        super().__init__(
            f"{public_url(offer.link.url)} has the sha256 {found}, but {who} says {wanted}.",
            "Nothing was kept. Run it again; if the hash stays wrong, check the index and the pin.",
        )


def _link(found: unearth.Link) -> Link:
    sha256 = (found.hash_option or {}).get("sha256", [""])[0].lower()
    url = found.url_without_fragment.strip()
    return Link(url, sha256 or None, found.is_yanked, str(found.requires_python or ""))


def _links_in(url: str, data: bytes) -> list[Link]:
    # By content, since a folder has no content types and simple servers send wrong ones.
    text = decode_text(data)
    parse = parse_json_response
    if not text.lstrip().startswith("{"):
        parse = parse_html_page
        text = _YANKED_WITHOUT_REASON.sub(' data-yanked=""', text)
    page = IndexPage(unearth.Link(url), text.encode(), "utf-8", "")
    try:
        return [_link(found) for found in parse(page)]
    except (ValueError, TypeError, AttributeError, AssertionError, RecursionError):
        raise Unreachable(url, "it is not a package index page") from None


def _offers_among(links: Iterable[Link], package: str, rank: int) -> Iterator[Offer]:
    for link in links:
        filename = unquote(urlsplit(link.url).path).rpartition("/")[2]
        try:
            if filename.endswith(".tar.gz"):
                name, version = parse_sdist_filename(filename)
            else:
                name, version, _, _ = parse_wheel_filename(filename)
        except ValueError:
            continue
        if name == canonicalize_name(package) and not version.epoch:
            yield Offer(filename, f"v{version}", link, rank)


class Index:
    def __init__(self, settings: IndexSettings) -> None:
        self.settings = settings
        self.network = Network(settings)
        self.has_passed_over = False  # An index that failed, on the strength of a pinned hash.

    def offers(self, package: str, tag: str | None = None, pinned: Collection[str] = ()) -> list[Offer]:
        """All of a package's files, best location first.

        A location that fails is an error, or a public file could stand in for a private one. It is passed
        over only if that cannot change the answer: a location before it has the release `tag`, or any has a
        file with one of the `pinned` hashes.
        """
        offers: list[Offer] = []
        failures: list[Unreachable] = []
        self.has_passed_over = False
        for rank, location in enumerate(self.settings.locations):
            try:
                here = list(_offers_among(self._links(location, package), package, rank))
            except NotFound:
                continue
            except Unreachable as failure:
                failures.append(failure)
                is_answered = tag is not None and any(offer.is_of(tag) for offer in offers)
                if is_answered or self._is_absent_mirror(location, failure):
                    continue
                if not pinned:
                    raise
                self.has_passed_over = True
                continue
            offers += here
            takes_first_match = tag is None and self.settings.strategy == "unsafe-first-match"
            if here and (location.final or takes_first_match):
                break
        wanted = [offer for offer in offers if tag is None or offer.is_of(tag)]
        if self.has_passed_over:
            wanted = [offer for offer in wanted if offer.link.sha256 in pinned]
        if failures and not wanted:
            raise failures[0]
        for passed_over in failures:
            note(f"{passed_over.message} Going on without it.")
        if not offers:
            places = ", ".join(public_url(location.url) for location in self.settings.locations)
            message = f"No index has {package}. Asked: {places or 'none (no-index is set)'}."
            raise CannotRun(message, NETWORK_HINT)
        return offers

    def download(self, offer: Offer, folder: Path, limit: int, pinned: str | None = None) -> tuple[Path, str]:
        """The file in `folder`, and its sha256, which agrees with the index and with `pinned`."""
        target = folder / offer.filename
        digest = self.network.download(offer.link.url, target, limit)
        for who, wanted in (("the index", offer.link.sha256), ("the pin", pinned)):
            if wanted and wanted != digest:
                raise WrongHash(offer, digest, who, wanted)
        return target, digest

    def _is_absent_mirror(self, location: IndexLocation, failure: Unreachable) -> bool:
        """pip goes on without an index that it cannot connect to. So do we, unless that one looks private."""
        if location.final or not isinstance(failure, NoConnection):
            return False
        return login_for(location.url, self.settings) is None

    def _links(self, location: IndexLocation, package: str) -> list[Link]:
        url = location.page_of(canonicalize_name(package))
        path = local_path(url)
        if path and path.is_dir():
            if location.flat or not (path / "index.html").is_file():
                return [Link(file.as_uri()) for file in sorted(path.iterdir())]
            url = (path / "index.html").as_uri()
        elif location.flat and url.endswith((".whl", ".tar.gz")):
            return [Link(url)]
        links = _links_in(*self.network.page(url))
        if path:
            return links
        # A page on the network must not name this machine's files.
        return [link for link in links if urlsplit(link.url).scheme in ("http", "https")]
