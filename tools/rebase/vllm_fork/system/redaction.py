"""Keeps secrets out of what is shown or written: logins in URLs, and the values of keys and tokens."""

import re
from collections.abc import Iterable, Mapping, Sequence

MASK = "***"
# Over ssh a bare user name is no secret. Elsewhere it may be a token.
_LOGIN = re.compile(r"(?i)(?<=://)(?<!ssh://)[^/\s]*@|(?<=ssh://)[^/\s]*:[^/\s]*@")
_SECRET_NAME = re.compile(r"(?i)((^|[-_])(key|token|credentials)|api.?key|secret|password)$")
# FOO_KEY=1 is no secret, and hiding each 1 would ruin a report.
_SHORTEST_SECRET = 4


def without_login(text: str) -> str:
    return _LOGIN.sub("", text)


def public_url(url: str) -> str:
    """Without the login, and without the query, which may hold a signature."""
    return re.split(r"[?#]", without_login(url))[0]


def secrets_in(argv: Sequence[str], environment: Mapping[str, str]) -> set[str]:
    """The values of the flags and variables whose names say that they are secret."""
    secrets = {value for name, value in environment.items() if _SECRET_NAME.search(name)}
    flag = ""
    for argument in argv:
        value = argument
        if argument.startswith("-"):
            flag, _, value = argument.partition("=")
        if _SECRET_NAME.search(flag):
            secrets.add(value)
    return {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}


def redacted(text: str, secrets: Iterable[str], names: Mapping[str, str] | None = None) -> str:
    """Masks logins and `secrets`. `names` gives other private text, such as a path, a name to go by."""
    replacements = {**dict.fromkeys(secrets, MASK), **(names or {})}
    longest_first = sorted(filter(None, replacements), key=len, reverse=True)
    if longest_first:
        # Only as whole words, since a weak key such as "test" is part of many others.
        pattern = rf"(?<![^\W_])({'|'.join(map(re.escape, longest_first))})(?![^\W_])"
        text = re.sub(pattern, lambda found: replacements[found[0]], text)
    return _LOGIN.sub(f"{MASK}@", text)
