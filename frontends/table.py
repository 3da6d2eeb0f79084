"""The table of front ends. The first that recognises a source reads it."""

from __future__ import annotations

from pathlib import Path

from ..base.errors import ConfigError, ModelError, SourceNotReadyError
from ..formats.recognise import explain_foreign
from .dragnn.source import DragnnSource
from .interface import Source
from .keras.source import KerasSource
from .onnx.source import OnnxSource
from .options import SourceOptions
from .stablehlo.source import JaxExportSource
from .tensorflow.frozen.source import FrozenGraphSource
from .tensorflow.source import SavedModelSource

# A DRAGNN export is also a SavedModel, so it comes before that. Frozen graphs come last: that
# front end takes any .pb file, to say what is wrong with it.
FRONT_ENDS: tuple[type[Source], ...] = (
    KerasSource,
    JaxExportSource,
    OnnxSource,
    DragnnSource,
    SavedModelSource,
    FrozenGraphSource,
)

SUFFIXES = tuple(suffix for front_end in FRONT_ENDS for suffix in front_end.suffixes)
MARKERS = frozenset(name for front_end in FRONT_ENDS for name in front_end.markers)


def front_end_of(model: Path) -> type[Source] | None:
    return _recognise(SourceOptions(model))


def _recognise(options: SourceOptions) -> type[Source] | None:
    return next((each for each in FRONT_ENDS if each.recognises(options)), None)


def locate(options: SourceOptions) -> Source:
    """The source that the options name, with its files found."""
    for path in (options.model, options.master_spec):
        if path is not None and not path.exists():
            raise SourceNotReadyError(f"{path}: does not exist")
    if front_end := _recognise(options):
        return front_end(options)
    if options.model is None:
        from ..formats.checkpoint.location import find_checkpoint

        raise ConfigError(
            f"{options.checkpoint and find_checkpoint(options.checkpoint).prefix}: a checkpoint "
            "holds only weights. Add source.model, or source.master_spec for a DRAGNN model"
        )
    usual: list[type[Source]] = [KerasSource, SavedModelSource]
    *titles, last = dict.fromkeys(each.title for each in (*usual, *reversed(FRONT_ENDS)))
    kinds = f"{', '.join(titles)}, or {last}"
    raise ModelError(
        explain_foreign(options.model) or f"{options.model}: is no model. Give {kinds}"
    )
