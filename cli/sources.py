"""The bundle, model or checkpoint that a command's argument means."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.urls import is_url
from ..formats.bundles import is_bundle
from ..runtime.remote import RemotePath, fetch, holds_bundle

_log = logging.getLogger("cellmill")


@contextmanager
def local_source(location: str) -> Iterator[tuple[Path, str]]:
    """A path on this machine, and its place as the user knows it. Errors name the latter."""
    location = os.path.expanduser(location.removeprefix("file://"))
    place = RemotePath(location := location.rstrip("/")) if is_url(location) else Path(location)
    if isinstance(place, Path):
        if is_bundle(place):
            yield place, str(place)
            return
    elif not location.startswith("hf://") and holds_bundle(place):
        yield fetch(location), str(place)
        return
    # An install of the runtime alone lacks these.
    from ..pipeline.sources.copies import naming
    from ..pipeline.sources.follow import Follower

    follower = Follower(has_model=False, has_checkpoint=False)
    with naming(follower.copies.originals):
        local = follower.anything(location)
        for note in follower.notes:
            _log.warning("%s", note)
        yield local, follower.location
