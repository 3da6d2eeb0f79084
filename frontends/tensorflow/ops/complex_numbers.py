"""Complex tensors: their parts, elementwise ops on them, and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable

from ....graph.builder import Builder
from ....graph.ir import Value
from ....graph.nn import complex_numbers as c
from ....graph.nn import fourier
from ....graph.nn.arithmetic import both, either
from ....graph.nn.complex_numbers import Complex, conjugate
from ..op import Op
from ..registry import register_op


def _squared_difference(b: Builder, x: Complex, y: Complex) -> Complex:
    difference = c.subtract(b, x, y)
    return c.multiply(b, conjugate(b, difference), difference)


_RULES: dict[str, Callable[..., Complex | Value]] = {
    "Add AddV2": lambda b, x, y: Complex(b.add(x.real, y.real), b.add(x.imag, y.imag)),
    "Sub": c.subtract,
    "Mul": c.multiply,
    "Div RealDiv": c.divide,
    "DivNoNan": lambda b, x, y: c.zero_where(b, c.is_zero(b, y), c.divide(b, x, y)),
    "Pow": c.power,
    "SquaredDifference": _squared_difference,
    "Equal": lambda b, x, y: both(b, b.eq(x.real, y.real), b.eq(x.imag, y.imag)),
    "NotEqual": lambda b, x, y: either(b, b.ne(x.real, y.real), b.ne(x.imag, y.imag)),
    "Neg": lambda b, z: z.map(lambda part: b.unary("neg", part)),
    "Square": lambda b, z: c.multiply(b, z, z),
    "Reciprocal Inv": c.reciprocal,
    "Sign": c.sign,
    "Exp": c.exp,
    "Log": c.log,
    "Sqrt": c.sqrt,
    "Rsqrt": lambda b, z: c.reciprocal(b, c.sqrt(b, z)),
}
_BY_OP = {name: rule for names, rule in _RULES.items() for name in names.split()}


def on_complex(op: Op) -> Complex | Value:
    """An elementwise op whose inputs are complex."""
    if op.type not in _BY_OP:
        op.refuse("complex inputs are not supported")
    return _BY_OP[op.type](op.b, *map(op.complex, range(len(op.inputs))))


@register_op("Complex", "T Tout")
def _complex(op: Op) -> Complex:
    shape = op.b.common_shape(*(part.shape for part in op.values))
    return Complex(*(op.b.broadcast(part, shape) for part in op.values))


register_op("Real", "T Tout")(lambda op: op.complex(0).real)
register_op("Imag", "T Tout")(lambda op: op.complex(0).imag)
register_op("ComplexAbs", "T Tout")(lambda op: c.magnitude(op.b, op.complex(0)))
register_op("Angle", "T Tout")(lambda op: c.angle(op.b, op.complex(0)))
register_op("Conj", "T")(lambda op: conjugate(op.b, op.complex(0)))


def _fourier_axes(op: Op) -> range:
    count = int(op.type[-2]) if op.type.endswith("D") else 1
    if op.tensor(0).rank < count or ("RFFT" in op.type and len(op.dims(1)) != count):
        op.refuse(f"it needs {count} axes and as many lengths")
    return range(-count, 0)


@register_op("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", "Tcomplex")
def _fft(op: Op) -> Complex:
    return fourier.fft(op.b, op.complex(0), _fourier_axes(op), inverse=op.type.startswith("I"))


@register_op("RFFT RFFT2D RFFT3D", "Treal Tcomplex")
def _rfft(op: Op) -> Complex:
    axes = _fourier_axes(op)
    return fourier.rfft(op.b, fourier.fitted(op.b, op.value(0), axes, op.dims(1)), axes)


@register_op("IRFFT IRFFT2D IRFFT3D", "Treal Tcomplex")
def _irfft(op: Op) -> Value:
    return fourier.irfft(op.b, op.complex(0), _fourier_axes(op), op.dims(1))
