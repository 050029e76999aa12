"""The user's index settings as environment variables, for an installer that runs here or in an image."""

import os

from vllm_fork.packages.settings import IndexSettings


def for_uv(settings: IndexSettings) -> dict[str, str]:
    indexes = [location.url_with_login for location in settings.locations if not location.flat]
    find_links = [location.url_with_login for location in settings.locations if location.flat]
    env = {
        # uv asks its default index last.
        "UV_INDEX": " ".join(indexes[:-1]),
        "UV_DEFAULT_INDEX": " ".join(indexes[-1:]),
        "UV_FIND_LINKS": ",".join(find_links),
        "UV_INDEX_STRATEGY": _strategy(settings),
        "UV_INSECURE_HOST": " ".join(settings.trusted_hosts),
        "UV_HTTP_TIMEOUT": os.environ.get("UV_HTTP_TIMEOUT") or str(max(int(settings.timeout), 1)),
        "SSL_CLIENT_CERT": os.path.expanduser(settings.client_certificate or ""),
    }
    certificates = os.path.expanduser(settings.certificates or "")
    if os.path.isdir(certificates):
        env["SSL_CERT_DIR"] = certificates
    else:
        env["SSL_CERT_FILE"] = certificates
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
        env[name] = settings.proxy or ""
    return {name: text for name, text in env.items() if text}


def for_pip(settings: IndexSettings) -> dict[str, str]:
    """pip has no strategy but to take the best version of all indexes."""
    uv = for_uv(settings)
    env = {
        "PIP_INDEX_URL": uv.get("UV_DEFAULT_INDEX"),
        "PIP_EXTRA_INDEX_URL": uv.get("UV_INDEX"),
        "PIP_FIND_LINKS": uv.get("UV_FIND_LINKS", "").replace(",", " "),
        "PIP_TRUSTED_HOST": uv.get("UV_INSECURE_HOST"),
    }
    return {name: text for name, text in env.items() if text}


def _strategy(settings: IndexSettings) -> str:
    if settings.strategy:
        return settings.strategy
    if any(location.final for location in settings.locations[:-1]):
        return "first-index"
    # Only pip's settings name extra indexes, and this is how pip chooses among them.
    return "unsafe-best-match"
