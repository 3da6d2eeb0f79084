"""Takes complex tensors apart for the compilers, which hold only real ones, and joins them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..dtypes import Array
from . import Kernel, host_function, host_kernel


@host_function("boxes.parts")
def _parts() -> Kernel:
    return lambda x: [x.real, x.imag]


@host_kernel("boxes.complex")
def _complex(real: Array, imag: Array) -> Sequence[Array]:
    result = np.empty(real.shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return [result]
