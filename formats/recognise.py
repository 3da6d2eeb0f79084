"""What kind of file a user has pointed at. Importing this is cheap."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .export_advice import WEIGHTS_FILE, file_advice

TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"

_LFS_POINTER = b"version https://git-lfs"
_HDF5 = b"\x89HDF\r\n\x1a\n"
_ZIP = b"PK\x03\x04"
_MAX_FOLDER_ENTRIES = 1000
_HEAD_BYTES = 4096
# A GraphDef begins with a node, and that with its name and then its op.
_FIRST_NODE = re.compile(rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n[\x80-\xff]?[\0-\x7f][ -~]+\x12")
_TEXT_GRAPH = re.compile(rb"(\s|#[^\n]*\n)*(node|library|versions?)\s*[:{<]")
_NOT_GRAPHS = {
    rb"\x08\x01\x12|\s*(saved_model_schema_version|meta_graphs)\b": (
        "is the graph file of a SavedModel. Name it saved_model.pb (or .pbtxt), put it beside its "
        "variables folder, and give the folder that holds both"
    ),
    rb"\x08[\x02-\x10][\x12\x3a]": "is an ONNX model. Give it the suffix .onnx",
    rb"\n[\x80-\xff]{0,4}[\0-\x7f]\x12|\s*meta_info_def\b": (
        "is a MetaGraphDef, as in a checkpoint's .meta file. Freeze it, or export a SavedModel"
    ),
    rb"\x1f\x8b|PK\x03\x04": "is compressed. Unpack it, or give it its real suffix",
    rb"(?i:\s*<(!doctype html|html))": "is a web page. Download the raw file instead",
}


def _read(path: Path, size: int, from_end: bool = False) -> bytes:
    """The first or last bytes of a file; none if there is no such file."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - size) if from_end else 0)
            return file.read(size)
    except OSError:
        return b""


def is_checkpoint_file(path: Path) -> bool:
    """Whether a file ends as a V1 checkpoint or a V2 index does."""
    return _read(path, len(TABLE_MAGIC), from_end=True) == TABLE_MAGIC


def is_zip(path: Path) -> bool:
    return _read(path, len(_ZIP)) == _ZIP


def saved_model_file(path: Path) -> Path | None:
    """The graph file of a SavedModel, given its folder or that file."""
    candidates = [path] if path.name in SAVED_MODEL_NAMES else []
    candidates += [path / name for name in SAVED_MODEL_NAMES]
    return next((file for file in candidates if os.path.isfile(file)), None)


def is_graph(path: Path) -> bool:
    """Whether a file begins as a GraphDef does, in either form."""
    head = _read(path, _HEAD_BYTES)
    return bool(_FIRST_NODE.match(head) or _TEXT_GRAPH.match(head))


def is_text(path: Path) -> bool:
    return not re.search(rb"[\0-\x08\x0e-\x1f]", _read(path, _HEAD_BYTES))


def explain_not_a_graph(path: Path) -> str | None:
    """What a file is, if it was given as a frozen graph and is plainly something else."""
    head = _read(path, _HEAD_BYTES)
    if is_graph(path) or not path.is_file():
        return None
    if is_checkpoint_file(path):
        return f"{path}: is part of a checkpoint, which holds only weights"
    known = (what for start, what in _NOT_GRAPHS.items() if re.match(start, head))
    what = next(known, None) if head else "is empty"
    return what and f"{path}: {what}"


def explain_foreign(path: Path) -> str | None:
    """A message saying what to do, if `path` is a model in a form that cellmill cannot read.

    For a folder that is no SavedModel, the message is about the first such file in it.
    """
    if not os.path.isdir(path):
        return _explain_file(path)
    if model := saved_model_file(path):
        files = [model, *sorted(path.glob("variables/*"))]
        return next(filter(None, map(explain_pointer, files)), None)
    if os.path.isfile(path / "saved_model.cpb"):
        return (
            f"{path}: is a chunked SavedModel (saved_model.cpb), which cellmill cannot read. "
            "Save it without experimental_image_format, with large constants as variables"
        )
    files = sorted(path.glob("*"), key=lambda file: (not WEIGHTS_FILE.fullmatch(file.name), file))
    return next(filter(None, map(_explain_file, files[:_MAX_FOLDER_ENTRIES])), None)


def explain_pointer(path: Path) -> str | None:
    if _read(path, len(_LFS_POINTER)) != _LFS_POINTER:
        return None
    return f"{path}: is a Git LFS pointer, not the file itself. Run `git lfs pull` to fetch it"


def _explain_file(path: Path) -> str | None:
    head = _read(path, _HEAD_BYTES)
    if head.startswith(_HDF5) or (head.startswith(_ZIP) and path.suffix.lower() == ".keras"):
        return f"{path}: is a Keras file. Give the file itself as source.model"
    if head[4:8] == b"TFL3":
        return (
            f"{path}: is a TensorFlow Lite (.tflite) model, which cannot be turned back into a "
            "graph. Give the SavedModel that it was converted from"
        )
    return explain_pointer(path) or file_advice(path, head)
