"""Decompositions and solves of stacks of matrices, and Fourier transforms of any length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base.errors import InputError
from ..dtypes import Array
from . import Kernel, host_function, host_kernel


@host_kernel("linalg.fft")
def _fft(real: Array, imaginary: Array, *, inverse: bool) -> Sequence[Array]:
    z = real + 1j * imaginary
    if z.size:
        z = np.fft.ifft(z) if inverse else np.fft.fft(z)
    return [z.real, z.imag]


def _each(function: Callable[[Array], Array], x: Array) -> Array:
    result = np.empty_like(x)
    for index in np.ndindex(x.shape[:-2] if x.size else (0,)):
        result[index] = function(x[index])
    return result


def _cholesky(x: Array) -> Array:
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        # TensorFlow fills the factor of a matrix that has none with NaN.
        return _each(_cholesky, x) if x.ndim > 2 else np.tril(np.full_like(x, np.nan))


def _square_root(x: Array) -> Array:
    from scipy.linalg import sqrtm

    def root(matrix: Array) -> Array:
        found: Array = sqrtm(matrix)
        return found if found.dtype.kind != "c" else np.full_like(matrix, np.nan)

    return _each(root, x)


def _lu(x: Array) -> Sequence[Array]:
    from scipy.linalg import lu

    if not x.size:
        return [x, np.zeros(x.shape[:-1], np.int64)]
    order, lower, upper = lu(x, p_indices=True, check_finite=False)
    if not np.diagonal(upper, axis1=-2, axis2=-1).all():
        raise np.linalg.LinAlgError("Singular matrix")
    return [np.tril(lower, -1) + upper, np.argsort(order)]


def _solve_triangular(matrix: Array, right: Array, *, lower: bool) -> Array:
    """Substitution a row at a time. A zero on the diagonal gives infinities, as in TensorFlow."""
    result, count = np.zeros_like(right), matrix.shape[-1]
    for row in range(count) if lower else reversed(range(count)):
        done = slice(row) if lower else slice(row + 1, count)
        known = matrix[..., row, None, done] @ result[..., done, :]
        result[..., row, :] = (right[..., row, :] - known[..., 0, :]) / matrix[..., row, row, None]
    return result


def _svd(x: Array, *, full: bool) -> Sequence[Array]:
    left, values, right = np.linalg.svd(x, full_matrices=full)
    return [values, left, right.mT]


def _least_squares(matrix: Array, right: Array, ridge: Array) -> Array:
    """By the normal equations, of whichever side is smaller."""
    wide = matrix.shape[-2] < matrix.shape[-1]
    gram = matrix @ matrix.mT if wide else matrix.mT @ matrix
    gram = gram + ridge * np.eye(gram.shape[-1])
    if wide:
        return np.asarray(matrix.mT @ np.linalg.solve(gram, right))
    return np.linalg.solve(gram, matrix.mT @ right)


_FUNCTIONS: dict[str, Callable[..., Sequence[Any]]] = {
    "inverse": lambda x: [np.linalg.inv(x)],
    "determinant": lambda x: [np.linalg.det(x)],
    "log_determinant": np.linalg.slogdet,
    "cholesky": lambda x: [_cholesky(x)],
    "square_root": lambda x: [_square_root(x)],
    "lu": _lu,
    "qr": lambda x: np.linalg.qr(x, "reduced"),
    "full_qr": lambda x: np.linalg.qr(x, "complete"),
    "svd": lambda x: _svd(x, full=False),
    "full_svd": lambda x: _svd(x, full=True),
    "singular_values": lambda x: [np.linalg.svd(x, compute_uv=False)],
    "eigh": np.linalg.eigh,
    "solve": lambda a, b: [np.linalg.solve(a, b)],
    "solve_lower": lambda a, b: [_solve_triangular(a, b, lower=True)],
    "solve_upper": lambda a, b: [_solve_triangular(a, b, lower=False)],
    "least_squares": lambda a, b, ridge: [_least_squares(a, b, ridge)],
    "least_norm": lambda a, b, cutoff: [np.linalg.pinv(a, cutoff * min(a.shape[-2:])) @ b],
}


@host_function("linalg.apply")
def _apply(name: str) -> Kernel:
    function = _FUNCTIONS[name]

    def apply(*operands: Array) -> Sequence[Array]:
        try:
            with np.errstate(all="ignore"):
                return function(*(x.astype(np.float64) for x in operands))
        except np.linalg.LinAlgError as error:
            raise InputError(f"linear algebra ({name}) failed on these inputs: {error}") from error

    return apply
