"""TensorLists, and TensorFlow 1's TensorArrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from ....graph import sizes
from ....graph.builder import Builder
from ....graph.ir import Node, Value
from .. import lists
from ..items import PartialShape, TensorList
from ..op import Op
from ..registry import Result, register_op


def _element_shape(op: Op, index: int) -> PartialShape:
    """A shape input: the scalar -1 for an unknown rank, or sizes with -1 for unknown ones."""
    value = op.value(index)
    known = op.b.known_sizes(value)
    if not value.rank or known is None:
        return None
    return tuple(None if dim == -1 else dim for dim in known)


def _list(op: Op, index: int = 0) -> TensorList:
    return op.item(index, TensorList)


def _blank(op: Op, dtype: str, length: sizes.Dim, element: PartialShape) -> TensorList:
    if dtype in ("resource", "complex64", "complex128"):
        op.refuse(f"lists of {dtype} are not supported")
    op.b.require(length, ">=", 0, "the length of a list")
    return TensorList("object" if dtype == "variant" else dtype, length, element)


@register_op("TensorListReserve", "element_dtype shape_type")
def _reserve(op: Op) -> Result:
    return _blank(op, op.attrs["element_dtype"], op.dim(1), _element_shape(op, 0))


@register_op("EmptyTensorList", "element_dtype shape_type")
def _empty(op: Op) -> Result:
    return _blank(op, op.attrs["element_dtype"], 0, _element_shape(op, 0))


@register_op("TensorListFromTensor", "element_dtype shape_type")
def _from_tensor(op: Op) -> Result:
    return lists.from_rows(op.value(0))


@register_op("TensorListLength")
def _length(op: Op) -> Result:
    return op.b.size(_list(op).length, "int32")


@register_op("TensorListElementShape", "shape_type")
def _shape_of_elements(op: Op) -> Result:
    items, dtype = _list(op), op.attrs["shape_type"]
    element = items.element if items.rows is None or items.is_boxed else items.rows.shape[1:]
    if element is None:
        return op.b.constant(-1, dtype)
    return op.b.size_vector([-1 if dim is None else dim for dim in element], dtype)


@register_op("TensorListGather", "element_dtype")
@register_op("TensorListGetItem", "element_dtype", Tshape="int32")
def _get(op: Op) -> Result:
    return lists.gather(op.b, _list(op), op.value(1), _element_shape(op, 2))


@register_op("TensorListSetItem", "element_dtype", resize_if_index_out_of_bounds=False)
def _set(op: Op) -> Result:
    items = dataclasses.replace(_list(op), grows=op.attrs["resize_if_index_out_of_bounds"])
    return lists.write(op.b, items, op.value(1), op.value(2))


@register_op("TensorListPushBack", "element_dtype")
def _push(op: Op) -> Result:
    return lists.push(op.b, _list(op), op.value(1))


@register_op("TensorListPopBack", "element_dtype")
def _pop(op: Op) -> Result:
    items = _list(op)
    last = lists.gather(op.b, items, op.b.size(items.length - 1), _element_shape(op, 1))
    shorter = lists.resized(op.b, items, sizes.maximum(items.length - 1, 0))
    return {"output_handle": shorter, "tensor": last}


@register_op("TensorListResize")
def _resize(op: Op) -> Result:
    return lists.resized(op.b, _list(op), op.dim(1))


@register_op("TensorListStack", "element_dtype", num_elements=-1)
def _stack(op: Op) -> Result:
    rows = lists.stack(op.b, _list(op), _element_shape(op, 1))
    if op.attrs["num_elements"] < 0:
        return rows
    return op.b.coerce(rows, (op.attrs["num_elements"], *rows.shape[1:]), "stacking a list")


@register_op("TensorListConcat", "element_dtype", element_shape=None)
@register_op("TensorListConcatV2", "element_dtype shape_type")
def _concat(op: Op) -> Result:
    hint = _element_shape(op, 1) if op.type.endswith("V2") else op.attrs["element_shape"]
    return dict(zip(("tensor", "lengths"), lists.concat(op.b, _list(op), hint), strict=True))


@register_op("TensorListScatter TensorListScatterV2", "element_dtype shape_type")
def _scatter(op: Op) -> Result:
    length = sizes.maximum(op.dim(3), 0) if op.type.endswith("V2") else 0
    items = TensorList(op.value(0).dtype, length, None, grows=True)
    return lists.scatter(op.b, items, op.value(1), op.value(0))


@register_op("TensorListScatterIntoExistingList", "element_dtype")
def _scatter_into(op: Op) -> Result:
    return lists.scatter(op.b, dataclasses.replace(_list(op), grows=True), op.value(2), op.value(1))


@register_op("TensorListSplit", "element_dtype shape_type")
@register_op("TensorArraySplitV3", "T")
def _split(op: Op) -> TensorList:
    b, is_array = op.b, op.type == "TensorArraySplitV3"
    x, lengths = op.value(int(is_array)), op.ranked(2, 1)
    (count,), (rows, *rest) = lengths.shape, x.shape
    grows = is_array and op.item(3, TensorList).grows
    if is_array:
        size = op.item(3, TensorList).length
        b.require(count, ">=" if grows else "==", size, "splitting into a TensorArray")
    known = b.known_sizes(lengths)
    distinct = {None} if known is None else set(known.flat)
    if len(distinct) == 1 and (length := distinct.pop()) is not None:
        b.require(rows, "==", count * length, "splitting into a list")
        return lists.from_rows(b.reshape(x, [count, length, *rest]), grows=grows)
    (boxes,) = b.host("pieces.split", [x, lengths], [("object", [count])])
    element = (None, *(dim if isinstance(dim, int) else None for dim in rest))
    return TensorList(x.dtype, count, element, boxes, grows)


# tf.map_fn takes a ragged tensor apart into variants, one for each row, and joins the results.


@register_op("RaggedTensorToVariant", "RAGGED_RANK Tvalues batched_input", Tsplits="int64")
def _to_variants(op: Op) -> Result:
    is_batched = op.attrs["batched_input"]
    shape = [sizes.maximum(op.value(0).shape[0] - 1, 0)] if is_batched else []
    return op.b.host("boxes.from_ragged", op.values, [("object", shape)], {"split": is_batched})


def _makers(b: Builder, boxes: Value) -> Iterator[Node]:
    """The nodes that may have filled some variants. Only they tell the shape of what is inside."""
    pending, seen = [boxes], {boxes}
    while pending:
        node = b.producer(pending.pop())
        if node and node.attrs.get("function") == "boxes.from_ragged":
            yield node
        elif node:
            sources = {*node.inputs, *(value for graph in node.graphs for value in graph.outputs)}
            pending += [value for value in sources - seen if value.dtype == "object"]
            seen |= sources


@register_op(
    "RaggedTensorFromVariant", "input_ragged_rank output_ragged_rank Tvalues", Tsplits="int64"
)
def _from_variants(op: Op) -> Result:
    boxes, rank = op.value(0), op.attrs["output_ragged_rank"]
    dtype, depth = op.attrs["Tvalues"], rank - boxes.rank
    shapes = {
        tuple(dim if isinstance(dim, int) else None for dim in node.inputs[-1].shape[1:])
        for node in _makers(op.b, boxes)
        if node.inputs[-1].dtype == dtype and len(node.inputs) - 1 - node.output.rank == depth
    }
    if boxes.rank > 1 or len(shapes) != 1:
        op.refuse("it is supported only as tf.map_fn uses it")
    (inner,) = shapes
    types = [*[(op.attrs["Tsplits"], (None,))] * rank, (dtype, (None, *inner))]
    settings = {"dtype": dtype, "ragged_rank": rank, "inner": inner}
    *splits, values = op.b.host("boxes.to_ragged", [boxes], types, settings)
    return {"output_nested_splits": splits, "output_dense_values": values}


# A TensorArray is a handle and a "flow", a scalar that orders its uses. Every write gives a new
# flow, so here the flow is the list, and the handle says nothing.


@register_op(
    "TensorArrayV3",
    "dtype",
    element_shape=None,
    dynamic_size=False,
    clear_after_read=True,
    identical_element_shapes=False,
    tensor_array_name="",
)
def _array(op: Op) -> Result:
    items = _blank(op, op.attrs["dtype"], op.dim(0), op.attrs["element_shape"])
    items = dataclasses.replace(items, grows=op.attrs["dynamic_size"])
    return {"handle": items, "flow": items}


@register_op("TensorArraySizeV3")
def _array_size(op: Op) -> Result:
    return op.b.size(_list(op, 1).length, "int32")


@register_op("TensorArrayReadV3", "dtype")
@register_op("TensorArrayGatherV3", "dtype", element_shape=None)
def _array_read(op: Op) -> Result:
    return lists.gather(op.b, _list(op, 2), op.value(1), op.attrs.get("element_shape"))


@register_op("TensorArrayWriteV3", "T")
def _array_write(op: Op) -> Result:
    return lists.write(op.b, _list(op, 3), op.value(1), op.value(2))


@register_op("TensorArrayScatterV3", "T")
def _array_scatter(op: Op) -> Result:
    return lists.scatter(op.b, _list(op, 3), op.value(1), op.value(2))


@register_op("TensorArrayConcatV3", "dtype", element_shape_except0=None)
def _array_concat(op: Op) -> Result:
    return dict(zip(("value", "lengths"), lists.concat(op.b, _list(op, 1)), strict=True))


@register_op("TensorArrayCloseV3")
def _array_close(op: Op) -> Result:
    return None
