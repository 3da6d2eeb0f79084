"""Splits a tensor into the elements of a list."""

from __future__ import annotations

from .. import lists
from ..items import TensorList
from ..op import Op
from ..registry import register_op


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
