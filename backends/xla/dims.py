"""Carries symbolic sizes over to jax.

jax refuses an operation unless it can prove the sizes right. It knows nothing of a cell's
constraints, which the caller has checked, and its proofs take exponential time on nested divisions
and maxima. So a size that is no polynomial is a symbol of its own to jax, shapes are rewritten in
forms that make the proofs trivial, and `relabel` tells jax that two shapes are equal.
"""

# mypy: allow-untyped-calls
from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray, max_dim
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from ...graph import dtypes, sizes
from ...graph.ir import Graph
from ...graph.sizes import Atom, Dim, Operation, Size

JaxDim: TypeAlias = Any  # an int, or one of jax's symbolic expressions
JaxShape: TypeAlias = tuple[JaxDim, ...]


class Dims(Protocol):
    def shape(self, shape: Sequence[Dim]) -> JaxShape: ...

    def offset(self, dim: Dim) -> JaxDim:
        """One of a node's `starts` or `low`."""

    def scalar(self, dim: Dim) -> jax.Array:
        """Any size, as an int64 value."""


def jax_dtype(name: str) -> np.dtype[Any]:
    """The type that stands for one of ours. Only `as_jax` may run without 64-bit types."""
    dtype: np.dtype[Any] = jax.dtypes.canonicalize_dtype(dtypes.to_numpy(name))
    return dtype


def scalar(dim: JaxDim) -> jax.Array:
    return jnp.asarray(dim, jax_dtype("int64"))


class FixedDims:
    def __init__(self, values: Mapping[str, int]) -> None:
        self._values = values

    def shape(self, shape: Sequence[Dim]) -> JaxShape:
        return sizes.evaluate_shape(tuple(shape), self._values)

    def offset(self, dim: Dim) -> JaxDim:
        return sizes.evaluate(dim, self._values)

    def scalar(self, dim: Dim) -> jax.Array:
        return scalar(self.offset(dim))


def _is_polynomial(dim: Dim) -> bool:
    return all(isinstance(atom, str) for monomial, _ in sizes.terms(dim) for atom in monomial)


class SymbolicDims:
    """The sizes of one graph, valid for the calls in which all of `positive` are at least 1.

    jax reads each of its symbols from an argument's shape. Those of `hidden` are on no input.
    """

    def __init__(self, graph: Graph) -> None:
        found: list[Dim] = [*map(sizes.symbol, sizes.symbols(graph.dims()))]
        shown = [dim for value in graph.inputs for dim in value.shape]
        found += shown
        for node in graph.walk():
            found += [dim for value in node.outputs for dim in value.shape]
            found += [dim + 1 for key in ("starts", "low") for dim in node.attrs.get(key, ())]
        self.positive = [dim for dim in dict.fromkeys(found) if isinstance(dim, Size)]
        own = [size for size in self.positive if size.name or not _is_polynomial(size)]
        self.hidden = [size for size in own if size not in shown]
        names = ",".join(f"n{index}" for index in range(len(own)))
        self._axes: dict[Dim, JaxDim] = dict(
            zip(own, jax.export.symbolic_shape(names), strict=True)
        )

    def _axis(self, dim: Dim) -> JaxDim:
        if isinstance(dim, Size) and dim not in self._axes:
            polynomial = sum(
                math.prod((self._axes[sizes.symbol(str(name))] for name in names), start=factor)
                for names, factor in dim.terms
            )
            self._axes[dim] = max_dim(polynomial, 1)
        return self._axes.get(dim, dim)

    def shape(self, shape: Sequence[Dim]) -> JaxShape:
        return tuple(map(self._axis, shape))

    def offset(self, dim: Dim) -> JaxDim:
        return self._axis(dim + 1) - 1

    def scalar(self, dim: Dim) -> jax.Array:
        first, *rest = (
            math.prod(map(self._factor, atoms), start=scalar(coefficient))
            for atoms, coefficient in sizes.terms(dim)
        )
        return sum(rest, first)

    def _factor(self, atom: Atom) -> jax.Array:
        if not isinstance(atom, Operation):
            return scalar(self._axes[sizes.symbol(atom)])
        left, right = self.scalar(atom.left), self.scalar(atom.right)
        if atom.function == "floordiv":
            # XLA folds this when it learns the shapes, and a zero divisor then ends the process.
            return jnp.where(right == 0, 0, left // jnp.where(right == 0, 1, right))
        return jnp.maximum(left, right) if atom.function == "max" else jnp.minimum(left, right)


def _relabelled_type(x: ShapedArray, *, shape: JaxShape) -> ShapedArray:
    return ShapedArray(shape, x.dtype)


def _lower_relabel(context: Any, x: Any, *, shape: JaxShape) -> list[Any]:
    unknown = ir.ShapedType.get_dynamic_size()
    axes = [unknown if jax.export.is_symbolic_dim(dim) else dim for dim in shape]
    result = ir.RankedTensorType.get(axes, x.type.element_type)
    return [x if result == x.type else stablehlo.convert(result, x)]


_RELABEL = Primitive("relabel")
_RELABEL.def_abstract_eval(_relabelled_type)
mlir.register_lowering(_RELABEL, _lower_relabel)


def relabel(x: jax.Array, shape: Sequence[JaxDim]) -> jax.Array:
    """`x`, with its shape written as another that is equal to it in every valid call."""
    result: jax.Array = x if x.shape == tuple(shape) else _RELABEL.bind(x, shape=tuple(shape))
    return result


def covering(x: jax.Array, window: Sequence[JaxDim]) -> jax.Array:
    """`x`, which is known to hold `window`, with a shape from which jax can see that."""
    axes = zip(x.shape, window, strict=True)
    return relabel(x, [inner + max_dim(outer - inner, 0) for outer, inner in axes])
