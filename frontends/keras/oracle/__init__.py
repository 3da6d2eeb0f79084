"""Prepares a Keras file to be run by Keras itself, for `verify.tensorflow`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ....base.errors import ConfigError
from ...interface import DEFAULT_SIGNATURE, Oracle
from ..files.reader import KerasFile

if TYPE_CHECKING:
    from ..source import KerasSource

_BYTECODE = re.compile(r'"class_name": "(Lambda|__lambda__)"|_type": "lambda"')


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


def keras_oracle(source: KerasSource, scratch: Path) -> Oracle:
    file, checkpoint = KerasFile(source.model), source.checkpoint
    if _BYTECODE.search(json.dumps(file.architecture)):
        raise ConfigError(
            f"verify.tensorflow: Keras would run the bytecode of a Lambda in {file.path}. "
            "Give verify.cases instead"
        )
    function = source.load().model.functions[DEFAULT_SIGNATURE]
    settings = {
        "generation": file.generation,
        "model": _named_by_content(file, scratch / "model"),
        "weights": checkpoint and _named_by_content(KerasFile(checkpoint), scratch / "newer"),
        "inputs": list(function.inputs),
        "outputs": list(function.outputs),
    }
    return Oracle(Path(__file__).with_name("script.py"), settings)
