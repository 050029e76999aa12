"""Keeps secrets out of what is shown or written."""

import re

# Over ssh a bare user name is no secret. Elsewhere it may be a token.
_LOGIN = re.compile(r"(?i)(?<=://)(?<!ssh://)[^/\s]*@|(?<=ssh://)[^/\s]*:[^/\s]*@")


def without_login(text: str) -> str:
    return _LOGIN.sub("", text)
