import numpy as np
from tensorflow.compiler.tf2xla.python import xla
from tf_compare import compare, floats, tf


def test_windows_start_where_the_data_says_and_are_clamped():
    @tf.function(jit_compile=True)
    def windows(x, update, start):
        return {
            "read": xla.dynamic_slice(x, start, [2, 3]),
            "written": xla.dynamic_update_slice(x, update, start),
        }

    calls = [
        {"x": floats(rows, 7), "update": floats(2, 3), "start": np.int32(start)}
        for rows, start in [(4, [1, 2]), (2, [-1, 9]), (4, [3, -2])]
    ]
    compare(windows, *calls)
