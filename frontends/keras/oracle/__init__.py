"""Prepares a Keras file to be run by Keras itself, for `verify.tensorflow`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...interface import DEFAULT_SIGNATURE, NoOracleError
from ..files.reader import KerasFile

if TYPE_CHECKING:
    from ....bundle.reader import Bundle
    from ..source import KerasSource

_BYTECODE = re.compile(r'"class_name": "(Lambda|__lambda__)"|_type": "lambda"')
# Keras imports any module that a config names, also where cellmill has no need to look.
_FOREIGN = re.compile(r'"module": "(?!(keras|tf_keras|tensorflow|builtins)[".])')


def _named_by_content(file: KerasFile, link: Path) -> str:
    """Keras goes by a file's suffix, and cellmill by what it holds."""
    if file.form == "shards":
        return str(file.path)  # its shards lie beside it
    suffix = {"archive": ".keras", "folder": "", "hdf5": ".h5", "json": ".json"}[file.form]
    if file.form == "hdf5" and file.lists is None:
        suffix = ".weights.h5"
    link = link.with_name(link.name + suffix)
    link.symlink_to(file.path)
    return str(link)


def keras_oracle(source: KerasSource, bundle: Bundle, scratch: Path) -> Any:
    file, checkpoint = KerasFile(source.model), source.checkpoint
    config = json.dumps(file.architecture)
    if _BYTECODE.search(config):
        raise NoOracleError("which would run the bytecode of a Lambda")
    if _FOREIGN.search(config):
        raise NoOracleError("which would import a module that the file names")
    plan = bundle.functions[DEFAULT_SIGNATURE]
    return {
        "release": file.version,
        "model": _named_by_content(file, scratch / "model"),
        "weights": checkpoint and _named_by_content(KerasFile(checkpoint), scratch / "newer"),
        "inputs": list(plan.inputs),
        "outputs": {name: value.dtype for name, value in plan.outputs.items()},
    }
