"""Tells URLs from paths, and takes the secrets out of them before they are shown or stored."""

from __future__ import annotations

import re

_URL = re.compile(r"(\w+::)*[a-zA-Z][a-zA-Z0-9+.-]+://")
# `user:password@`, even with a / or @ that should have been escaped, but not `host:80/a@b`.
_PASSWORD = re.compile(r"(?<=://)[^\s/:\[]*:(?!\d+(?:[/\s?]|$)|:\w+://)(?=\S)[^\n]*?@(?![^\s/]*@)")
# On the web a user name alone is a token. Elsewhere it is an account, or Azure's container.
_TOKEN = re.compile(r"(https?://)[^\s/]+@", re.IGNORECASE)
_QUERY = re.compile(r"(://[^\s?]*\?)\S*[^\s'\",.:)]")


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def redacted(text: str) -> str:
    """A text in which no URL has its password, token or query, which may hold a signature."""
    if "://" not in text:
        return text
    return _QUERY.sub(r"\1***", _TOKEN.sub(r"\1***@", _PASSWORD.sub("***@", text)))
