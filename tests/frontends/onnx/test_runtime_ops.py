"""The ops of `com.microsoft`, against ONNX Runtime, which defines them."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import agrees, floats

B, T, PAST, HEADS, DEPTH = 2, 3, 4, 4, 16
WIDTH = HEADS * DEPTH
X, VECTOR = floats(B, T, WIDTH), floats(WIDTH)
KEYS, VALUES = (floats(B, 5, WIDTH, seed=seed) for seed in (1, 2))
PROJECTION = [X, floats(WIDTH, 3 * WIDTH) / 8, floats(3 * WIDTH)]
CACHE = [floats(B, HEADS, PAST, DEPTH, seed=seed) for seed in (1, 2)]
ANGLES = [function(floats(16, DEPTH // 2)) for function in (np.cos, np.sin)]
MASK, IDS = np.int32([[1, 1, 1], [1, 1, 0]]), np.int32([[5, 0, 2], [1, 1, 3]])


def grouped(new, past, kept):
    """Two heads of keys for four of queries. The cache has room for `kept` positions."""
    qkv = [floats(1, new, width, seed=i) for i, width in enumerate((WIDTH, WIDTH // 2, WIDTH // 2))]
    cache = [floats(1, 2, kept, DEPTH, seed=seed) for seed in (1, 2)]
    return [*qkv, *cache, np.int32([past + new - 1]), np.int32(past + new)]


heads, groups = {"num_heads": HEADS}, {"num_heads": HEADS, "kv_num_heads": 2}
CASES = [
    ("Attention", [*PROJECTION, MASK], 1, heads),
    ("Attention", [*PROJECTION, np.int32([3, 2])], 1, {**heads, "scale": 0.1}),
    ("Attention", [*PROJECTION, None, np.stack(CACHE)], 2, {**heads, "unidirectional": 1}),
    ("Attention", [*PROJECTION, None, None, floats(1, HEADS, T, T)], 1, heads),
    ("MultiHeadAttention", [X, KEYS, VALUES, PROJECTION[2], np.int32([5, 2])], 1, heads),
    ("MultiHeadAttention", [X, *CACHE], 1, heads),
    ("MultiHeadAttention", [X, -X, X, None, None, None, *CACHE], 3, {**heads, "unidirectional": 1}),
    ("GroupQueryAttention", grouped(5, 0, 0), 3, {**groups, "local_window_size": 2}),
    ("GroupQueryAttention", grouped(1, 4, 4), 3, {**groups, "softcap": 2.0}),
    ("GroupQueryAttention", [*grouped(2, 4, 4), *ANGLES], 3, {**groups, "do_rotary": 1}),
    ("RotaryEmbedding", [X, np.int64(IDS), *ANGLES], 1, {}),
    ("RotaryEmbedding", [CACHE[0], np.int64([3]), *ANGLES], 1, {"interleaved": 1}),
    ("SkipLayerNormalization", [X, X[::-1], VECTOR, -VECTOR, VECTOR / 2], 1, {}),
    ("SkipSimplifiedLayerNormalization", [X, X[::-1], VECTOR, -VECTOR], 1, {"epsilon": 0.1}),
    (
        "EmbedLayerNormalization",
        [IDS, MASK, *(floats(rows, WIDTH) for rows in (6, 4, 2)), VECTOR, -VECTOR, MASK],
        2,
        {},
    ),
    *((op, [X], 1, {}) for op in ("Gelu", "QuickGelu")),
    *((op, [X, VECTOR], 1, {}) for op in ("BiasGelu", "FastGelu")),
    ("FusedMatMul", [X, KEYS], 1, {"transB": 1, "alpha": 0.5}),
]


@pytest.mark.parametrize(("op", "arrays", "outputs", "attrs"), CASES, ids=[c[0] for c in CASES])
def test_an_op_matches(op, arrays, outputs, attrs):
    names = ["" if x is None else f"x{place}" for place, x in enumerate(arrays)]
    inputs = {name: np.array(x) for name, x in zip(names, arrays, strict=True) if name}
    results = [f"y{place}" for place in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain="com.microsoft", **attrs)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    agrees(model, inputs, native=op != "GroupQueryAttention")
