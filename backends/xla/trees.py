"""The primitive `tree_leaves` in jax: all walks advance together, until none moves."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ...graph import tree_walk


def tree_leaves(call: Any, x: jax.Array, nodes: jax.Array) -> jax.Array:
    columns, roots = tree_walk.keys(x, jnp), lax.broadcasted_iota(nodes.dtype, call.shape, 1)
    _, places = lax.while_loop(
        lambda last: jnp.any(last[0] != last[1]),
        lambda last: (last[1], tree_walk.step(columns, nodes, last[1], jnp)),
        (roots - 1, roots),
    )
    return nodes[:, 1][places]
