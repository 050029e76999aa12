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
Login = tuple[str, str]


def split_login(url: str) -> tuple[str, Login | None]:
    parts = urlsplit(url)
    if "@" not in parts.netloc:
        return url, None
    login = unquote(parts.username or ""), unquote(parts.password or "")
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), login


def shown(url: str) -> str:
    """A URL without the parts that may be secret."""
    return urlsplit(split_login(url)[0])._replace(query="", fragment="").geturl()


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(unquote(parts.path, errors="surrogateescape")) if parts.scheme == "file" else None


@dataclass(frozen=True)
class Location:
    url: str
    login: Login | None = field(default=None, repr=False)
    flat: bool = False  # A folder or page of files, as find-links names.
    final: bool = False  # If it has the package, later locations are not asked.

    @classmethod
    def parse(cls, text: str, *, flat: bool = False, name: str = "", base: Path | None = None) -> "Location":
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
        named = os.environ.get(prefix + "USERNAME", ""), os.environ.get(prefix + "PASSWORD", "")
        return cls(url if flat else url.rstrip("/"), named if name and any(named) else login, flat)

    @property
    def url_with_login(self) -> str:
        if not self.login:
            return self.url
        return self.url.replace("://", f"://{':'.join(quote(part, safe='') for part in self.login)}@", 1)


@dataclass
class _Layer:
    """What one tool's variables, or its files, say."""

    default: Location | None = None
    extras: list[Location] = field(default_factory=list)
    no_index: bool = False


def _pip_layer(options: Mapping[str, str]) -> _Layer:
    extras = [Location.parse(text, flat=True) for text in options.get("find-links", "").split()]
    extras += [Location.parse(text) for text in options.get("extra-index-url", "").split()]
    default = Location.parse(options["index-url"].strip()) if "index-url" in options else None
    return _Layer(default, extras, is_on(options.get("no-index")))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _uv_layer(table: Mapping[str, Any], base: Path | None = None) -> _Layer:
    layer = _Layer(no_index=is_on(table.get("no-index")))
    indexes = [
        *({"url": url, "format": "flat"} for url in _listed(table.get("find-links"))),
        *(index for index in _listed(table.get("index")) if isinstance(index, dict) and "url" in index),
        *({"url": url} for url in _listed(table.get("extra-index-url"))),
        *({"url": url, "default": True} for url in _listed(table.get("index-url"))),
    ]
    strategy = os.environ.get("UV_INDEX_STRATEGY") or table.get("index-strategy")
    for index in indexes:
        flat = index.get("format") == "flat"
        location = Location.parse(str(index["url"]), flat=flat, name=str(index.get("name", "")), base=base)
        if index.get("default"):
            layer.default = layer.default or location
        elif not index.get("explicit"):
            layer.extras.append(replace(location, final=not flat and strategy in (None, "first-index")))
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
        "offline": os.environ.get("UV_OFFLINE"),
    }


def _search_order(layers: list[_Layer]) -> tuple[Location, ...]:
    """The strongest layer that names a default index supplies the only one."""
    order: list[Location] = []
    has_default = no_index = False
    for layer in (*layers, _Layer(Location(PYPI))):
        no_index |= layer.no_index
        order += [location for location in layer.extras if location.flat or not no_index]
        if layer.default and not has_default and not no_index:
            order.append(replace(layer.default, final=layer in layers[:2]))
            has_default = True
    first: dict[tuple[str, bool], Location] = {}
    for location in order:
        first.setdefault((location.url, location.flat), location)
    return tuple(first.values())


def _number(text: str | None, default: float) -> float:
    return float(text) if text and re.fullmatch(r"\d{1,6}(\.\d*)?", text.strip()) else default


@dataclass(frozen=True)
class Settings:
    locations: tuple[Location, ...]
    certificates: str | None
    client_certificate: str | None
    trusted_hosts: tuple[str, ...]
    proxy: str | None = field(repr=False)
    timeout: float
    retries: int
    offline: bool

    @classmethod
    def read(cls, index: str | None = None, *, bootstrap: bool = False) -> "Settings":
        """`index` replaces every configured location. `bootstrap` is for fetching the TOML parser itself."""
        variables, pip_files = pip_variables(), pip_config()
        uv_variables, uv_files = _uv_variables(), uv_configs(bootstrap)
        pip = pip_files | variables
        layers = [
            _pip_layer(variables),
            _uv_layer(uv_variables),
            _pip_layer({key: text for key, text in pip_files.items() if key not in variables}),
            *(_uv_layer(table, path.parent) for path, table in uv_files),
        ]
        locations = _search_order(layers)
        if index:
            named = Location.parse(index)
            locations = (
                next((known for known in locations if known.url == named.url and known.login), named),
            )
        uv = [uv_variables, *(table for _, table in uv_files)]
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
        )

    @property
    def key(self) -> str:
        """Names these locations in the cache."""
        urls = "\n".join(location.url for location in self.locations)
        return hashlib.sha256(os.fsencode(urls)).hexdigest()[:16]
