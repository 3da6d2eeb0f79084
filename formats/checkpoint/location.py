"""Finds a checkpoint's files from any path that a user may give. Importing this is cheap."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import FormatError, listed
from ...base.text import read_text
from ..files import NotFoundError, PathLike, user_path
from ..recognise import explain_foreign, is_checkpoint_file, saved_model_file

STATE_FILE = "checkpoint"
MAX_STATE_BYTES = 16 * 2**20

_V2_SUFFIX = re.compile(r"\.(index|meta|data-\d{5,}-of-\d{5,})$")
_V1_SHARD = re.compile(r"(?P<prefix>.*)-(?P<shard>\d{5})-of-(?P<count>\d{5})", re.DOTALL)
_ANY_SHARD = "-?????-of-?????"


@dataclass(frozen=True)
class Location:
    """The format version and the files of one checkpoint."""

    version: int
    prefix: Path
    """The path as TensorFlow takes it: a V2 prefix, a V1 file, or a pattern for V1 shards."""
    files: tuple[Path, ...]
    """V1: the shards. V2: the index, and then the data shards that are present."""


class NoCheckpointError(NotFoundError):
    """There is no checkpoint at a path, not even an incomplete one."""


def index_file(prefix: Path) -> Path:
    return Path(f"{prefix}.index")


def data_file(prefix: Path, shard: int, count: int) -> Path:
    return Path(f"{prefix}.data-{shard:05d}-of-{count:05d}")


def find_checkpoint(path: PathLike) -> Location:
    """Finds a checkpoint by its prefix, any file, a `checkpoint` file, folder or SavedModel."""
    given = user_path(path)
    try:
        found = _find(given)
    except OSError as cause:
        if isinstance(cause, FormatError):
            raise
        raise FormatError(f"{given}: cannot be read: {cause.strerror}") from cause
    if found:
        return found
    if foreign := explain_foreign(given):
        raise FormatError(foreign)
    if os.path.isfile(given):
        raise FormatError(f"{given}: is not a checkpoint, or is cut short")
    raise NoCheckpointError(
        f"{given}: no checkpoint is there; give its prefix, a file or its folder"
    )


def checkpoint_at(prefix: Path) -> Location | None:
    """The checkpoint with exactly this prefix. V2 comes first, as in TensorFlow."""
    shards = _matching(prefix, ".data-?????-of-?????")
    if index_file(prefix).is_file():
        return Location(2, prefix, (index_file(prefix), *shards))
    if is_checkpoint_file(prefix):
        return _v1_location([prefix])
    if shards:
        raise NotFoundError(f"{index_file(prefix)}: is missing, and the data is useless without it")
    return _v1_location(_matching(prefix, _ANY_SHARD))


def _find(path: Path) -> Location | None:
    if index_file(path).is_file():
        return checkpoint_at(path)
    if model := saved_model_file(path):
        return checkpoint_at(model.parent / "variables" / "variables")
    if path.is_dir():
        return _in_folder(path)
    if path.name == STATE_FILE and path.is_file() and not is_checkpoint_file(path):
        return _from_state(path)
    return _named(path)


def _named(path: Path) -> Location | None:
    """The checkpoint that a prefix, one of its files or a pattern names."""
    prefix = Path(_V2_SUFFIX.sub("", str(path)))
    found = checkpoint_at(prefix) if path.name else None
    if found is None and prefix != path:
        found = checkpoint_at(path)
    if found is None and glob.has_magic(path.name):
        found = _v1_location(
            [p for p in _matching(path.parent, f"/{path.name}") if is_checkpoint_file(p)]
        )
    return found


def _matching(prefix: Path, pattern: str) -> list[Path]:
    return sorted(map(Path, glob.glob(glob.escape(str(prefix)) + pattern)))


def _v1_pattern(file: Path) -> Path:
    shard = _V1_SHARD.fullmatch(file.name)
    return file.with_name(f"{shard['prefix']}-?????-of-{shard['count']}") if shard else file


def _v1_location(files: list[Path]) -> Location | None:
    """The V1 checkpoint that the files belong to, with all its shards."""
    if not files:
        return None
    pattern = _only({_v1_pattern(file) for file in files}, files[0].parent)
    shard = _V1_SHARD.fullmatch(files[0].name)
    if not shard:
        return Location(1, pattern, (pattern,))
    count = int(shard["count"])
    shards = [
        pattern.with_name(f"{shard['prefix']}-{number:05d}-of-{count:05d}")
        for number in range(max(count, 1))
    ]
    for path in shards:
        if not path.is_file():
            raise NotFoundError(f"{path}: is missing; the checkpoint has {count} shards")
    return Location(1, pattern, tuple(shards))


def _only(prefixes: set[Path], folder: Path) -> Path:
    if len(prefixes) > 1:
        heading = f"{folder}: has several checkpoints; name one of them:"
        raise FormatError(listed(heading, sorted(map(str, prefixes))))
    return next(iter(prefixes))


def _in_folder(folder: Path) -> Location | None:
    state = folder / STATE_FILE
    if state.is_file() and not is_checkpoint_file(state):
        return _from_state(state)
    prefixes = {
        file.with_suffix("") if file.suffix == ".index" else _v1_pattern(file)
        for file in folder.iterdir()
        if not file.name.startswith(".") and (file.suffix == ".index" or is_checkpoint_file(file))
    }
    return _named(_only(prefixes, folder)) if prefixes else None


def _from_state(state: Path) -> Location:
    from ...protos.checkpoint_pb2 import CheckpointState
    from ..messages import parse_text

    text = read_text(state, MAX_STATE_BYTES)
    latest = parse_text(CheckpointState, text, state).model_checkpoint_path
    if not latest or "\0" in latest:
        raise FormatError(f"{state}: names no model_checkpoint_path")
    named = state.parent / latest
    beside = state.parent / re.split(r"[/\\]", latest)[-1]
    # The file keeps the trainer's absolute path when its folder is copied or moved. The copy
    # beside it is then the one meant, even if the original is still there.
    is_inside = Path(os.path.abspath(named)).is_relative_to(os.path.abspath(state.parent))
    for candidate in (named, beside) if is_inside else (beside, named):
        if found := _named(candidate):
            return found
    raise NotFoundError(f"{state}: names the checkpoint {latest!r}, which is not there")
