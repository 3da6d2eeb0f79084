"""What a file system's description of a file says about its contents.

fsspec's `ukey` does not do: for HTTP it is a hash of the URL, which never changes, and elsewhere of
the whole description, which may hold the time of the last read.
"""

from __future__ import annotations

import datetime
import email.utils
from collections.abc import Mapping
from typing import Any

# The names that file systems use, in lower case.
_TAGS = ("etag", "content-md5", "digest", "md5hash", "crc32c", "generation", "versionid")
_TIMES = ("last-modified", "lastmodified", "last_modified", "mtime", "modificationtime")
_HINTS = ("size", "ino", "created")  # a change in these counts, but their being equal does not


def _known(info: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {key.lower(): value for key, value in info.items() if key.lower() in names and value}


def written_at(info: Mapping[str, Any]) -> float | None:
    """When the file was last written, in seconds since 1970."""
    for value in _known(info, _TIMES).values():
        if isinstance(value, datetime.datetime):
            return value.timestamp()
        if isinstance(value, int | float):
            return float(value)
        if isinstance(value, str) and (parts := email.utils.parsedate_tz(value)):
            return float(email.utils.mktime_tz(parts))
    return None


def coarse_time(info: Mapping[str, Any]) -> float | None:
    """The file's time, if it is in whole seconds and the revision may rest on nothing else.

    Web servers make their ETag from that time, so it is no better there.
    """
    written = written_at(info)
    rests_on_time = "Last-Modified" in info or not _known(info, _TAGS)
    return written if written and written.is_integer() and rests_on_time else None


def revision_in(info: Mapping[str, Any]) -> str | None:
    """A text that changes whenever the file does, or None if the store gives no such thing."""
    tags = _known(info, _TAGS)
    # A weak ETag may stay when the bytes change.
    if all(str(tag).startswith("W/") for tag in tags.values()) and written_at(info) is None:
        return None
    target = str(info.get("url", "")).partition("?")[0]  # where a redirect led, less its signature
    return str([target, *sorted(_known(info, _TAGS + _TIMES + _HINTS).items())])
