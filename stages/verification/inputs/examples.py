"""Makes up serialized tf.Example records with the features that a model parses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....graph.host.examples import parser_settings
from ....graph.ir import Cell
from ....protos.example_pb2 import SequenceExample


def example_maker(
    cells: Sequence[Cell],
    random: np.random.Generator,
    term: Callable[[str, Sequence[Any]], Any],
    words: Sequence[bytes],
    attempt: int,
) -> Callable[[], bytes] | None:
    """A source of records, or None if the cells parse none. Attempts vary in range and length.

    `term` picks a feature's value, from its own vocabulary or else from the given ones.
    """
    high, length = (8, 2, 1)[attempt % 3], (3, 1)[attempt % 2]
    parsers = parser_settings(node for cell in cells for node in cell.graph.walk())
    if not parsers:
        return None

    def fill(message: Any, key: str, dtype: str, shape: Sequence[int]) -> None:
        message.Clear()
        count = math.prod(shape)
        if dtype == "string":
            message.bytes_list.value.extend(term(key, words) for _ in range(count))
        elif dtype == "int64":
            message.int64_list.value.extend(term(key, range(high)) for _ in range(count))
        else:
            message.float_list.value.extend(random.random(count).tolist())

    def make() -> bytes:
        # Without feature lists, a SequenceExample has the same bytes as an Example.
        record = SequenceExample()
        for settings in parsers:
            for _, key, dtype, shape in settings["features"]:
                fill(record.context.feature[key], key, dtype, shape)
            for _, key, dtype, shape in settings["lists"] or ():
                steps = record.feature_lists.feature_list[key].feature
                while len(steps) < length:
                    fill(steps.add(), key, dtype, shape)
        return bytes(record.SerializeToString(deterministic=True))

    return make
