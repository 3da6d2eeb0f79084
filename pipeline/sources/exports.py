"""Finds the exports in a trainer's folder, and the model in an export."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ...base.errors import ConfigError, FormatError, SourceNotReadyError
from ...formats import archive
from ...frontends import table
from ...frontends.table import front_end_of
from ...runtime.places import Place
from ...runtime.remote import RemotePath

if TYPE_CHECKING:
    from .names import ExportOrder

CHECKPOINT_PART = re.compile(r"(\.index|\.meta|(\.data)?-\d+-of-\d+)$")
# A tokenizer, and the small files of transformers and sentence-transformers that go with it.
TEXT_FILE = re.compile(
    r"(tokenizer(_config)?|modules|config(_sentence_transformers)?|sentence_\w+_config"
    r"|\d+_\w+/config)\.json"
)
_ONNX_NAMES = ("model.onnx", "onnx/model.onnx")
_WEIGHTS_ALONE = re.compile(r"tf_model\.h5|.*\.weights\.h5")
_TEMPORARY = re.compile(
    r"(?i)^(te?mp(?![a-z])|_)|[-_.](te?mp|temporary|part|partial|incomplete|staging)(?![a-z])"
)
_SET_ASIDE = re.compile(r"(?i)\d[-_. (]+(old|bak|backup|copy|bad|broken|failed|rejected)(?![a-z])")
_VARIANT = re.compile(r"(?i)[a-uw-z]\d.*\.onnx$")  # model_fp16.onnx, model_O3.onnx
_LATEST = re.compile(rb'^model_checkpoint_path:\s*"(?:[^"]*/)?([^"/]+)"', re.MULTILINE)


def is_model_name(name: str) -> bool:
    """Whether a file of this name would be a whole model, of any kind."""
    is_weights = CHECKPOINT_PART.search(name) or _WEIGHTS_ALONE.fullmatch(name)
    return name.lower().endswith(table.SUFFIXES) and not is_weights


def stem_of(name: str) -> str:
    """A name without the suffix of a model's file or of an archive, if it has one."""
    suffixes = (*archive.SUFFIXES, *(table.SUFFIXES if is_model_name(name) else ()))
    length = max((len(each) for each in suffixes if name.lower().endswith(each)), default=0)
    return name[: len(name) - length]


def order_of(names: Iterable[str]) -> ExportOrder:
    from .names import ExportOrder  # its patterns take a while to compile

    return ExportOrder({name: stem_of(name) for name in names})


def is_temporary(name: str) -> bool:
    return bool(_TEMPORARY.search(name))


def names_in(folder: Place) -> list[str]:
    """The names in a folder, and those in its folder `onnx`."""
    names = sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith("."))
    if "onnx" in names and (folder / "onnx").is_dir():
        names += sorted(f"onnx/{entry.name}" for entry in (folder / "onnx").iterdir())
    return names


def originals_among(names: Collection[str]) -> list[str]:
    """Leaves out `x.onnx` where the `x.keras` or the like that it was made from is there too."""
    originals = {stem_of(name) for name in names if not name.endswith(".onnx")}
    return [n for n in names if not n.endswith(".onnx") or stem_of(n) not in originals]


def model_among(names: Iterable[str], folder: object) -> str | None:
    """The model's file among a folder's, or None if there is none."""
    near = (name for name in names if "/" not in name.removeprefix("onnx/"))
    files = originals_among([n for n in near if is_model_name(n) and not is_temporary(n)])
    if usual := [name for name in _ONNX_NAMES if name in files]:
        files = [usual[0], *(name for name in files if not name.endswith(".onnx"))]
    if len(files) > 1:
        raise ConfigError(
            f"{folder}: cannot tell whether {files[0]!r} or {files[1]!r} is the model. "
            "Keep one in the folder, or give one as the source"
        )
    return files[0] if files else None


def model_in(export: Place) -> Place:
    """The export itself, or its model's file if it is a folder that only holds one."""
    if not export.is_dir() or table.MARKERS & {*(names := names_in(export))}:
        return export
    if isinstance(export, RemotePath):  # only its files can tell a DRAGNN model's .pb from a graph
        names = names if any(name.endswith((".onnx", ".keras", ".h5")) for name in names) else []
    elif front_end_of(export):
        return export
    else:
        names = [name for name in names if is_model_name(name) and front_end_of(export / name)]
    return export / name if (name := model_among(names, export)) else export


def exports_in(folder: Place) -> tuple[list[str], list[str]]:
    """A folder's exports, and the models there that are passed over. A model's folder has none."""
    names = names_in(folder)
    if table.MARKERS & {*names}:
        return [], []
    if names and all(name.startswith(("temp-", "tmp")) for name in names):
        raise SourceNotReadyError(f"{folder}: {min(names)} is still being written")
    temporary = [name for name in names if is_temporary(name) and re.search(r"\d", name)]
    names = [name for name in names if not is_temporary(name)]
    numbered = (name for name in names if "/" not in name and re.search(r"\d", stem_of(name)))
    found = [name for name in numbered if stem_of(name) != name or (folder / name).is_dir()]
    if {*_ONNX_NAMES} & {*names}:
        found = [name for name in found if not _VARIANT.search(name)]
    unnumbered = [name for name in names if is_model_name(name) and name not in found]
    if "checkpoint" in names and (folder / "checkpoint").is_file():  # a training folder
        found = [name for name in found if any((folder / name / m).exists() for m in table.MARKERS)]
    elif (
        unnumbered or "config.json" in names or (isinstance(folder, Path) and front_end_of(folder))
    ):
        # It may be one model, with its modules, logs or test data beside it.
        found *= any(_holds_model(folder / name) for name in found)
    aside = [name for name in found if _SET_ASIDE.search(name)]
    folders = (folder / n for n in names if found and n not in (*found, *unnumbered))
    unnumbered += [x.name for x in folders if x.is_dir() and names_in(x) and _holds_model(x)]
    return [name for name in found if name not in aside], [*temporary, *aside, *unnumbered]


def _holds_model(export: Place) -> bool:
    if not export.is_dir() or not (names := names_in(export)):
        return True
    return any(n in table.MARKERS or (is_model_name(n) and not n.endswith(".pb")) for n in names)


def was_begun(export: Path) -> bool:
    """Whether it looks like a model, or like the empty start of one."""
    if not export.is_dir():
        return export.stat().st_size == 0 or front_end_of(export) is not None
    return any((export / name).exists() for name in table.MARKERS) or not any(export.iterdir())


def missing_part(export: Path, *, needs_weights: bool) -> str | None:
    """What an export still lacks, judging by the names of its files."""
    if (front_end := front_end_of(export)) is None:
        return "holds no model yet"
    return front_end.missing_part(export, needs_weights=needs_weights)


def companions(model: Path) -> list[str]:
    """The other files that a model's file names, such as ONNX's external data."""
    try:
        return list(getattr(front_end_of(model), "companions", lambda _: [])(model))
    except FormatError:
        return []  # whoever reads the model says what is wrong with it


def latest_checkpoint(folder: RemotePath) -> str | None:
    state = folder / "checkpoint"
    match = _LATEST.search(state.read_bytes()) if state.is_file() else None
    return os.fsdecode(match[1]) if match else None


def worth_fetching(folder: RemotePath) -> list[str]:
    """A folder's files, less a trainer's logs and its older checkpoints."""
    latest = latest_checkpoint(folder)

    def is_wanted(name: str) -> bool:
        is_checkpoint = "/" not in name and CHECKPOINT_PART.search(name)
        if latest and is_checkpoint and CHECKPOINT_PART.sub("", name) != latest:
            return False
        return not name.rpartition("/")[2].startswith("events.out.tfevents")

    return list(filter(is_wanted, folder.sizes()))
