"""What it takes to reach one URL with the user's settings: a login, a proxy and certificates."""

import netrc
import os
import ssl
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

from vllm_fork.errors import BadInput
from vllm_fork.packages.settings import IndexSettings, Login


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    usual_port = 443 if parts.scheme == "https" else 80
    return parts.scheme, parts.hostname, parts.port or usual_port


def _netrc_login(url: str, is_index: bool) -> Login | None:
    try:
        hosts = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts
    except (OSError, netrc.NetrcParseError, UnicodeError):
        return None
    entry = hosts.get(urlsplit(url).hostname or "")
    if not entry and is_index:
        entry = hosts.get("default")
    if not entry:
        return None
    user, _, password = entry
    return user, password or ""


def login_for(url: str, settings: IndexSettings) -> Login | None:
    """Ask again after each redirect, so that a login reaches only the host that it is set for."""
    same_host = [location for location in settings.locations if _origin(location.url) == _origin(url)]
    # One host may serve several indexes, each with its own login.
    same_host.sort(
        key=lambda location: len(location.url) if url.startswith(location.url) else 0, reverse=True
    )
    configured = next((location.login for location in same_host if location.login), None)
    stored = _netrc_login(url, is_index=bool(same_host))
    if not configured:
        return stored
    user, password = configured
    if not password and stored and stored[0] == user:
        return stored
    return configured


def configured_proxy(scheme: str, settings: IndexSettings) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = settings.proxy or proxies.get(scheme) or proxies.get("all")
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy


def proxy_for(url: str, settings: IndexSettings) -> str | None:
    parts = urlsplit(url)
    if urllib.request.proxy_bypass(parts.netloc):
        return None
    return configured_proxy(parts.scheme, settings)


def _is_checked(url: str, settings: IndexSettings) -> bool:
    scheme, host, port = _origin(url)
    trusted = {name.rpartition("://")[2].rstrip("/").lower() for name in settings.trusted_hosts}
    spellings = {"*", host, f"{host}:{port}", f"[{host}]", f"[{host}]:{port}"}
    return scheme == "https" and not trusted & spellings


def tls_context(url: str, settings: IndexSettings) -> ssl.SSLContext:
    if _is_checked(url, settings):
        context = ssl.create_default_context()
        if settings.certificates:
            _load_authorities(context, os.path.expanduser(settings.certificates))
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if path := os.path.expanduser(settings.client_certificate or ""):
        try:
            context.load_cert_chain(path)
        except OSError:
            hint = "Correct PIP_CLIENT_CERT or SSL_CLIENT_CERT."
            raise BadInput(f"{path} is not a certificate with its key.", hint) from None
    return context


def _load_authorities(context: ssl.SSLContext, path: str) -> None:
    try:
        if os.path.isdir(path):
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    except OSError:
        raise BadInput(f"{path} holds no certificates.", "Correct pip's `cert` setting.") from None
