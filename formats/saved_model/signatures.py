"""The signatures of a SavedModel, as its callers see them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...protos.tensor_pb2 import DT_INT64
from ...protos.tensorflow_pb2 import MetaGraphDef, SignatureDef, TensorInfo
from ..tensors import dtype_name, shape_from_proto

# TensorFlow lists its set-up and training ops among the signatures.
INIT_SIGNATURE = "__saved_model_init_op"
_NOT_CALLABLE = (INIT_SIGNATURE, "__saved_model_train_op")


def callable_signatures(graph: MetaGraphDef) -> dict[str, SignatureDef]:
    names = sorted(name for name in graph.signature_def if name not in _NOT_CALLABLE)
    return {name: graph.signature_def[name] for name in names}


def describe_signatures(graph: MetaGraphDef) -> dict[str, Any]:
    """The type and shape of each input and output, as JSON. What is unknown is null."""
    return {
        name: {"inputs": _describe(signature.inputs), "outputs": _describe(signature.outputs)}
        for name, signature in callable_signatures(graph).items()
    }


def _describe(tensors: Mapping[str, TensorInfo]) -> dict[str, Any]:
    described = {}
    for name, info in sorted(tensors.items()):
        dtype = dtype_name(info.dtype) if info.dtype else "unknown"
        shape = shape_from_proto(info.tensor_shape)
        if info.HasField("coo_sparse"):
            dtype = f"sparse {dtype}"
        elif info.HasField("composite_tensor"):
            dtype, shape = "composite", None
        described[name] = {"dtype": dtype, "shape": None if shape is None else list(shape)}
    return described


def _flattened(name: str, info: TensorInfo) -> Iterator[tuple[str, TensorInfo]]:
    """A sparse or ragged tensor is passed as the dense tensors that it consists of."""
    if info.HasField("coo_sparse"):
        rank = [] if info.tensor_shape.unknown_rank else [len(info.tensor_shape.dim)]
        for part, shape in (
            ("indices", [-1, *(rank or [-1])]),
            ("values", [-1]),
            ("dense_shape", rank or [-1]),
        ):
            dense = TensorInfo(name=getattr(info.coo_sparse, f"{part}_tensor_name"))
            dense.dtype = info.dtype if part == "values" else DT_INT64
            for size in shape:
                dense.tensor_shape.dim.add(size=size)
            yield f"{name}/{part}", dense
    elif info.HasField("composite_tensor"):
        for place, component in enumerate(info.composite_tensor.components):
            yield from _flattened(f"{name}/{place}", component)
    else:
        yield name, info


def flatten_tensors(infos: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
    """A signature's inputs or outputs as dense tensors, under their names before any alias."""
    return dict(part for name in sorted(infos) for part in _flattened(name, infos[name]))


def tensor_text(described: Mapping[str, Any]) -> str:
    """A described tensor for people, such as `float32[?, 20]`."""
    shape = described["shape"]
    sizes = ["..."] if shape is None else ["?" if size is None else str(size) for size in shape]
    return f"{described['dtype']}[{', '.join(sizes)}]"
