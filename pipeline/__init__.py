"""The conversion as a Luigi pipeline, driven by a YAML config."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING

from ..base.lazy import lazy_names

if TYPE_CHECKING:
    from .api import convert, convert_all
    from .result import Result
    from .tasks.convert import Convert
    from .tasks.stages import (
        CompileMyelin,
        CompileXla,
        ConvertVariables,
        LoadMasterSpec,
        Quantize,
        TransformComponents,
        Verify,
    )

__all__ = [
    "CompileMyelin",
    "CompileXla",
    "Convert",
    "ConvertVariables",
    "LoadMasterSpec",
    "Quantize",
    "Result",
    "TransformComponents",
    "Verify",
    "convert",
    "convert_all",
]


_HOMES = dict.fromkeys(__all__, ".tasks.stages") | {"Convert": ".tasks.convert"}
_HOMES |= {"convert": ".api", "convert_all": ".api", "Result": ".result"}
__getattr__ = lazy_names(__name__, _HOMES)


# `luigi --module cellmill.pipeline` needs the tasks registered. Others need not pay for Luigi.
if "luigi" in sys.modules:
    importlib.import_module(".tasks.convert", __name__)
