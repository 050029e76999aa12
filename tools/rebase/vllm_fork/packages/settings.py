"""Where packages come from, and how to get there: pip's and uv's settings as one."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from vllm_fork.errors import BadInput
from vllm_fork.packages.config import is_on, pip_config, pip_variables, uv_configs

PYPI = "https://pypi.org/simple"
NETWORK_HINT = (
    "Check the network and your index settings (PIP_INDEX_URL, pip.conf, uv.toml), then run it again."
)
_STRATEGIES = ("first-index", "unsafe-first-match", "unsafe-best-match")
Login = tuple[str, str]


def split_login(url: str) -> tuple[str, Login | None]:
    parts = urlsplit(url)
    if "@" not in parts.netloc:
        return url, None
    login = unquote(parts.username or ""), unquote(parts.password or "")
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), login


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(unquote(parts.path, errors="surrogateescape")) if parts.scheme == "file" else None


@dataclass(frozen=True)
class IndexLocation:
    url: str
    login: Login | None = field(default=None, repr=False)
    flat: bool = False  # A folder or page of files, as find-links names.
    final: bool = False  # If it has the package, later locations are not asked.

    @classmethod
    def parse(
        cls, text: str, *, flat: bool = False, name: str = "", base: Path | None = None
    ) -> "IndexLocation":
        if not re.match(r"file:|[\w+.-]+://", text) and not re.match(r"[^/]*:.*@", text):
            return cls(((base or Path.cwd()) / os.path.expanduser(text)).as_uri(), flat=flat)
        try:
            url, login = split_login(text)
            parts = urlsplit(url)
            remote = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            remote = False
        if not remote and not text.startswith("file:"):
            raise BadInput(
                "An index setting is not a valid http, https or file URL.",
                "Check pip.conf, uv.toml and the PIP_* and UV_* variables. Percent-encode passwords.",
            )
        prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}_"
        from_variables = (os.environ.get(prefix + "USERNAME", ""), os.environ.get(prefix + "PASSWORD", ""))
        if name and any(from_variables):
            login = from_variables
        if not flat:
            url = url.rstrip("/")
        return cls(url, login, flat)

    def page_of(self, package: str) -> str:
        """The URL that lists a package's files. `package` is normalised."""
        if self.flat:
            return self.url
        parts = urlsplit(self.url)
        return parts._replace(path=f"{parts.path.rstrip('/')}/{package}/").geturl()

    @property
    def url_with_login(self) -> str:
        if not self.login:
            return self.url
        return self.url.replace("://", f"://{':'.join(quote(part, safe='') for part in self.login)}@", 1)


@dataclass
class _Layer:
    """What one tool's variables, or one of its files, say."""

    default: IndexLocation | None = None
    find_links: list[IndexLocation] = field(default_factory=list)
    uv_indexes: list[IndexLocation] = field(default_factory=list)
    pip_extras: list[IndexLocation] = field(default_factory=list)
    no_index: bool = False


def _pip_layer(options: Mapping[str, str]) -> _Layer:
    layer = _Layer(no_index=is_on(options.get("no-index")))
    layer.find_links = [
        IndexLocation.parse(text, flat=True) for text in options.get("find-links", "").split()
    ]
    layer.pip_extras = [IndexLocation.parse(text) for text in options.get("extra-index-url", "").split()]
    if "index-url" in options:
        layer.default = IndexLocation.parse(options["index-url"].strip())
    return layer


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _uv_layer(table: Mapping[str, Any], base: Path | None = None) -> _Layer:
    layer = _Layer(no_index=is_on(table.get("no-index")))
    for url in _listed(table.get("find-links")):
        layer.find_links.append(IndexLocation.parse(str(url), flat=True, base=base))
    indexes = [
        *(index for index in _listed(table.get("index")) if isinstance(index, dict) and "url" in index),
        *({"url": url} for url in _listed(table.get("extra-index-url"))),
        *({"url": url, "default": True} for url in _listed(table.get("index-url"))),
    ]
    for index in indexes:
        flat = index.get("format") == "flat"
        location = IndexLocation.parse(
            str(index["url"]), flat=flat, name=str(index.get("name", "")), base=base
        )
        if index.get("default"):
            layer.default = layer.default or location
        elif not index.get("explicit"):
            layer.uv_indexes.append(location)
    return layer


def _uv_variables() -> dict[str, Any]:
    def indexes(variable: str, **more: bool) -> list[dict[str, Any]]:
        words = (re.fullmatch(r"(?:([\w.-]+)=)?(.+)", word) for word in os.environ.get(variable, "").split())
        return [{"name": word[1] or "", "url": word[2], **more} for word in words if word]

    return {
        "index": indexes("UV_INDEX") + indexes("UV_DEFAULT_INDEX", default=True),
        "index-url": os.environ.get("UV_INDEX_URL", "").strip(),
        "extra-index-url": os.environ.get("UV_EXTRA_INDEX_URL", "").split(),
        "find-links": os.environ.get("UV_FIND_LINKS", "").replace(",", " ").split(),
        "no-index": os.environ.get("UV_NO_INDEX"),
        "allow-insecure-host": os.environ.get("UV_INSECURE_HOST", "").split(),
        "index-strategy": os.environ.get("UV_INDEX_STRATEGY"),
        "offline": os.environ.get("UV_OFFLINE"),
    }


def _strategy(tables: list[dict[str, Any]]) -> str | None:
    strategy = next(filter(None, (table.get("index-strategy") for table in tables)), None)
    if strategy == "unsafe-any-match":  # Its former name.
        return "unsafe-first-match"
    if strategy and strategy not in _STRATEGIES:
        hint = f"Set it to one of {', '.join(_STRATEGIES)}."
        raise BadInput(f"uv's index-strategy is {strategy!r}.", hint)
    return strategy


def _search_order(
    from_variables: list[_Layer], from_files: list[_Layer], strategy: str | None
) -> tuple[IndexLocation, ...]:
    """uv's extra indexes come before any default index, wherever each is set, as in uv.

    The strongest layer that names a default index supplies the only one. It stands before the extra indexes
    of weaker layers, which only pip would ask.
    """
    stops_at_first = strategy in (None, "first-index")
    find_links: list[IndexLocation] = []
    uv_indexes: list[IndexLocation] = []
    others: list[IndexLocation] = []
    needs_default = True
    no_index = False
    for layer in (*from_variables, *from_files, _Layer(IndexLocation(PYPI))):
        find_links += layer.find_links
        no_index |= layer.no_index
        if no_index:
            find_links += [location for location in layer.uv_indexes if location.flat]
            continue
        uv_indexes += [replace(location, final=stops_at_first) for location in layer.uv_indexes]
        others += layer.pip_extras
        if layer.default and needs_default:
            others.append(replace(layer.default, final=stops_at_first and layer in from_variables))
            needs_default = False
    if strategy == "first-index":
        others = [replace(location, final=True) for location in others]
    unique: dict[tuple[str, bool], IndexLocation] = {}
    for location in (*find_links, *uv_indexes, *others):
        unique.setdefault((location.url, location.flat), location)
    return tuple(unique.values())


def _number(text: str | None, default: float) -> float:
    if text and re.fullmatch(r"\d{1,6}(\.\d*)?", text.strip()):
        return float(text)
    return default


@dataclass(frozen=True)
class IndexSettings:
    locations: tuple[IndexLocation, ...]
    certificates: str | None
    client_certificate: str | None
    trusted_hosts: tuple[str, ...]
    proxy: str | None = field(repr=False)
    timeout: float
    retries: int
    offline: bool
    strategy: str | None = None  # uv's index-strategy, if the user has set one.

    @classmethod
    def read(cls, index: str | None = None, *, bootstrap: bool = False) -> "IndexSettings":
        """`index` replaces every configured location. `bootstrap` is for fetching the TOML parser itself."""
        variables = pip_variables()
        pip_files = pip_config()
        pip = pip_files | variables
        uv_variables = _uv_variables()
        uv_files = uv_configs(bootstrap)
        uv = [uv_variables, *(table for _, table in uv_files)]
        from_variables = [_pip_layer(variables), _uv_layer(uv_variables)]
        from_files = [
            _pip_layer({key: text for key, text in pip_files.items() if key not in variables}),
            *(_uv_layer(table, path.parent) for path, table in uv_files),
        ]
        strategy = _strategy(uv)
        locations = _search_order(from_variables, from_files, strategy)
        if index:
            named = IndexLocation.parse(index)
            with_login = (known for known in locations if known.url == named.url and known.login)
            locations = (next(with_login, named),)
        insecure = [str(host) for table in uv for host in _listed(table.get("allow-insecure-host"))]
        bundles = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
        return cls(
            locations=locations,
            certificates=pip.get("cert") or next(filter(None, map(os.environ.get, bundles)), None),
            client_certificate=pip.get("client-cert") or os.environ.get("SSL_CLIENT_CERT"),
            trusted_hosts=(*pip.get("trusted-host", "").split(), *insecure),
            proxy=pip.get("proxy"),
            timeout=_number(pip.get("timeout") or os.environ.get("UV_HTTP_TIMEOUT"), 30) or 30,
            retries=int(_number(pip.get("retries") or os.environ.get("UV_HTTP_RETRIES"), 3)),
            offline=any(is_on(table.get("offline")) for table in uv),
            strategy=strategy,
        )

    @property
    def key(self) -> str:
        """Names these locations in the cache."""
        urls = "\n".join(location.url for location in self.locations)
        return hashlib.sha256(os.fsencode(urls)).hexdigest()[:16]
