"""Derives the name of a layer from the name of a TensorFlow node in it."""

from __future__ import annotations

import re

from .tf_graph import Body

# Scopes that TensorFlow opens itself, inside a layer.
_PLUMBING = re.compile(
    r"(while|cond|body|batchnorm|moments|einsum|Gelu|Assert|(Stateful)?PartitionedCall)(_\d+)?"
)


def _scopes(body: Body, name: str) -> list[str]:
    """`dense/Tensordot/MatMul` lies in `dense`: a scope that is named like a node is an op's."""
    *scopes, last = name.split("/")
    # A read lies in the scope of the op that needs it, which may be gone, or else in its layer's.
    if last.startswith("ReadVariableOp") and "/".join(scopes) not in body.scopes:
        scopes = scopes[:-1]
    ops = (end for end in range(1, len(scopes)) if "/".join(scopes[: end + 1]) in body.nodes)
    return [scope for scope in scopes[: next(ops, None)] if not _PLUMBING.fullmatch(scope)]


def layer_of(outer: list[str], body: Body, name: str) -> list[str]:
    """The scopes of a node's layer, given those of the call around it."""
    scopes = _scopes(body, name)
    # The nodes of a loop's body may repeat the scopes around the loop.
    return scopes if scopes[: len(outer)] == outer else outer + scopes
