"""tf.linalg against TensorFlow."""

import numpy as np
from tf_compare import applied, compare, floats, tf

linalg = tf.linalg
EQUATIONS = {
    "abc,cd->abd": ("x", "w"),
    "abc,adc->bda": ("x", "x"),
    "abc,abc->": ("x", "x"),
    "abc,de->eab": ("x", "w"),
    "...c,cd->d...": ("x", "w"),
    "...bc,...dc->...bd": ("x", "row"),
    "abb->ab": ("square",),
    "aii,ajk->k": ("square", "x"),
    "abc->ca": ("x",),
    "ab->baa": ("w",),
}


def test_products():
    def function(x):
        w, square = tf.constant(floats(4, 5)), x[:, :, :3]
        operands = {"x": x, "w": w, "square": square, "row": x[:1]}
        small = tf.cast(x * 30, tf.int8)
        return {
            **{
                f"einsum_{number}": tf.raw_ops.Einsum(
                    inputs=[operands[name] for name in names], equation=equation
                )
                for number, (equation, names) in enumerate(EQUATIONS.items())
            },
            "three": tf.einsum("abc,cd,ed->abe", x, w, w),
            "transposed": tf.matmul(w, x[:, 0], transpose_a=True, transpose_b=True),
            "broadcast": tf.matmul(x[:, None], x[None], adjoint_b=True),
            "weights_first": tf.matmul(w, x, adjoint_a=True, adjoint_b=True),
            "integers": tf.matmul(small, small, transpose_b=True, output_type=tf.int32),
            "matvec": linalg.matvec(x, w[:, 0]),
            "tensordot": tf.tensordot(x, x, [[0, 2], [0, 2]]),
            "cross": linalg.cross(square, square[:, ::-1]),
            "trace": linalg.trace(square),
            "normalize": linalg.normalize(x, axis=1),
            "tridiagonal": linalg.tridiagonal_matmul(square, x),
        }

    assert not compare(function, {"x": floats(2, 3, 4)}, {"x": floats(5, 3, 4)}).host_work


def test_solves_and_decompositions():
    def function(x, tall):
        right, transposed = tall[:, :4], linalg.matrix_transpose(tall)
        positive = tf.matmul(x, x, adjoint_b=True) + tf.eye(4, dtype=x.dtype)
        values, left, others = linalg.svd(tall)
        spectrum, vectors = linalg.eigh(positive)
        return {
            **applied(linalg, "inv det slogdet lu expm", x),
            **applied(linalg, "cholesky logdet sqrtm eigvalsh", positive),
            **applied(linalg, "qr pinv matrix_rank", tall),
            "full_qr": linalg.qr(tall, True),
            "no_factor": tf.math.is_nan(linalg.cholesky(-positive)),
            "adjoint": linalg.inv(x, adjoint=True),
            "solve": linalg.solve(x, right, adjoint=True),
            "lower": linalg.triangular_solve(x, right[:1]),
            "upper": linalg.triangular_solve(x, right, lower=False, adjoint=True),
            "banded": linalg.banded_triangular_solve(x[:, :2], right),
            "banded_upper": linalg.banded_triangular_solve(x[:, :3], right, False, True),
            "cholesky_solve": linalg.cholesky_solve(linalg.cholesky(positive), right),
            "ridge": linalg.lstsq(tall, tall[..., :1] ** 2, 0.5),
            "underdetermined": linalg.lstsq(transposed, right[:, :3]),
            "orthogonal": linalg.lstsq(tall, tall[..., :1] ** 2, fast=False),
            "tridiagonal": linalg.tridiagonal_solve(x[:, :3], right),
            # The sign of a singular vector or an eigenvector is not defined.
            "svd": [values, tf.abs(left), tf.matmul(left, others, adjoint_b=True)],
            "eigh": [spectrum, tf.abs(vectors)],
        }

    def call(n):
        return {"x": floats(n, 4, 4, dtype="float64"), "tall": floats(n, 5, 3, dtype="float64")}

    model = compare(function, call(2), call(3))
    model.rejects(call(2) | {"x": np.zeros((2, 4, 4))}, "Singular")
