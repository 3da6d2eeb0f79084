"""Gives an exported model the weights of another checkpoint."""

from __future__ import annotations

import difflib
import json
import reprlib
from collections.abc import Iterator, Mapping

import numpy as np

from ...base.errors import ConfigError, ModelError, listed
from ...formats.checkpoint.reader import CheckpointReader, tensor_types
from ...formats.dtypes import TensorTypes
from ...formats.saved_model.reader import SavedModel
from ...formats.tensors import dtype_name, tensor_from_proto
from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.model import ImportedModel, Variable
from ..options import SourceOptions

_MAX_SUGGESTIONS = 40


def _apply(name: str, old: str, new: str) -> str | None:
    """`name` under one rule of a rename map. A `*` stands for the same text on both sides."""
    head, star, tail = old.partition("*")
    if not star:
        return new if name == old else None
    if len(name) < len(head + tail) or not name.startswith(head) or not name.endswith(tail):
        return None
    return new.replace("*", name[len(head) : len(name) - len(tail)])


def renamed(name: str, rename: Mapping[str, str]) -> str:
    if name in rename:
        return rename[name]
    results = (_apply(name, old, new) for old, new in rename.items())
    return next((result for result in results if result is not None), name)


def _near_matches(key: str, variable: Variable, tensors: TensorTypes, taken: set[str]) -> list[str]:
    free = [name for name in tensors if name not in taken]
    alike = [name for name in free if tensors[name] == (variable.dtype, variable.shape)]
    return difflib.get_close_matches(key, alike, 3, 0) or difflib.get_close_matches(key, free, 3)


def match_variables(
    variables: Mapping[str, Variable], reader: CheckpointReader, rename: Mapping[str, str]
) -> dict[str, str]:
    """The key in `reader` of each variable that comes from a checkpoint."""
    tensors = tensor_types(reader)
    wanted = {name: v.key for name, v in variables.items() if v.key is not None}
    idle = [old for old in rename if all(_apply(key, old, "") is None for key in wanted.values())]
    keys = {name: renamed(key, rename) for name, key in wanted.items()}
    problems = [f"source.rename: the model reads no variable {old!r}" for old in idle]
    suggested: dict[str, str] = {}
    for name, key in keys.items():
        variable = variables[name]
        kind = f"{variable.dtype}{list(variable.shape)}"
        if key not in tensors:
            near = []
            if len(problems) < _MAX_SUGGESTIONS:
                near = _near_matches(key, variable, tensors, {*keys.values(), *suggested.values()})
            hint = f"; near matches: {', '.join(map(repr, near))}" if near else ""
            problems.append(f"{key!r} ({kind}) is missing{hint}")
            suggested |= {wanted[name]: near[0]} if near else {}
        elif tensors[key] != (variable.dtype, variable.shape):
            dtype, shape = tensors[key]
            problems.append(f"{key!r} is {dtype}{list(shape)}, but the model needs {kind}")
    if len(problems) > len(idle):
        message = listed(f"{reader.location.prefix}: does not fit the model:", problems)
        if suggested:
            rules = "".join(f"\n    {json.dumps(a)}: {json.dumps(b)}" for a, b in suggested.items())
            message += f"\nIf the nearest are the right ones, add this to source:\n  rename:{rules}"
        raise ModelError(message)
    if idle:
        raise ConfigError(listed("source.rename has entries that change nothing:", problems))
    return keys


def _float_constants(saved: SavedModel, options: SourceOptions) -> Iterator[tuple[str, Array]]:
    graph = saved.meta_graph(options.tags).graph_def
    for node in (*graph.node, *(n for f in graph.library.function for n in f.node_def)):
        if node.op == "Bucketize":  # Keras' Discretization adapts this attribute
            boundaries = node.attr["boundaries"].list.f
            yield from ((node.name, np.array(boundaries, t)) for t in ("float32", "float64"))
        elif node.op == "Const" and dtype_name(node.attr["dtype"].type) in dtypes.FLOATS:
            tensor = node.attr["value"].tensor
            # Without content, a constant lists its values, and the last one repeats.
            count = np.prod([dim.size for dim in tensor.tensor_shape.dim], dtype=float)
            if tensor.tensor_content or count <= tensor.ByteSize():
                yield node.name, tensor_from_proto(tensor)


def check_constants(
    variables: Mapping[str, Variable],
    model: ImportedModel,
    saved: SavedModel,
    options: SourceOptions,
) -> list[str]:
    """Refuses, or notes, what training may have set in the graph: statistics and vocabularies."""
    nodes = {array.tobytes(): name for name, array in _float_constants(saved, options)}
    stale = []
    for name, variable in variables.items():
        value, kind = variable.value, f"{variable.dtype}{list(variable.shape)}"
        if value is None:
            continue
        if name in model.variables:
            start = reprlib.repr(value.reshape(-1)[:3].tolist())
            stale.append(f"a table or tensor stored with the graph, {kind}, that begins {start}")
        elif variable.dtype in dtypes.FLOATS and value.tobytes() in nodes:
            is_mask_or_fill = np.isin(value, (0, 1)).all() or (
                value.size > 1 and np.ptp(value) == 0
            )
            if not is_mask_or_fill:
                stale.append(f"the constant {nodes[value.tobytes()]!r}, {kind}")
    if not stale:
        return []
    if options.accept_stale_constants:
        return [f"{len(stale)} constants keep their exported values, as the config accepts"]
    heading = (
        f"{saved.folder}: the graph holds values that may have been learned, and source.checkpoint "
        "cannot update them. Export the model again, or set source.accept_stale_constants: true "
        "if training leaves them alone:"
    )
    raise ModelError(listed(heading, stale))
