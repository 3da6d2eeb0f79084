"""Finds the pieces of a DRAGNN model in a folder. Importing this is cheap."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ...base.errors import ConfigError, listed
from ...formats.checkpoint.location import NoCheckpointError, find_checkpoint

_EXPORTED = ("assets.extra/master_spec", "assets/master_spec")
_SPEC_NAME = re.compile(
    r"(.*[-_.])?(master[-_]?spec(\.(txt|pb|pbtxt|bin))?|spec\.(textproto|pbtxt|txtpb|binpb))"
    r"|master[-_]?spec\.(textproto|txtpb|binpb)",
    re.IGNORECASE,
)


def find_master_spec(folder: Path) -> Path | None:
    """An export's spec, or else the one file with a name like `parser_spec.textproto`."""
    for name in _EXPORTED:
        if (folder / name).is_file():
            return folder / name
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    visible = (path for path in files if not path.name.startswith(".") and path.is_file())
    found = [path for path in visible if _SPEC_NAME.fullmatch(path.name)]
    if len(found) > 1:
        heading = f"{folder}: has several MasterSpecs; name one as source.master_spec:"
        raise ConfigError(listed(heading, (path.name for path in found)))
    return found[0] if found else None


def find_dragnn_checkpoint(folder: Path) -> Path | None:
    """The prefix of the folder's checkpoint."""
    try:
        return find_checkpoint(folder).prefix
    except NoCheckpointError:
        return None


def resource_files(spec_path: Path, allowed_dirs: Sequence[Path]) -> dict[str, Path]:
    """Every file beside the spec that loading may read, under names that hold no machine path."""
    from ...specs.text import read_master_spec
    from .resources import LEXICON_NAMES, Finder

    finder = Finder(spec_path, allowed_dirs)
    found = {f"lexicon/{name}": finder.find(name, "") for name in LEXICON_NAMES}
    for index, component in enumerate(read_master_spec(spec_path).component):
        for number, resource in enumerate(component.resource):
            for count, part in enumerate(resource.part):
                path = finder.find(resource.name, part.file_pattern)
                found[f"component/{index}/{number}/{count}"] = path
    return {name: path for name, path in found.items() if path}
