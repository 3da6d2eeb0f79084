"""cuDNN's layers, which TensorFlow cannot run on a CPU, against Keras's own plain ones."""

from unittest import mock

import numpy as np
import pytest
from tf_compare import Converted, compare, floats, integers, tf

from cellmill.base.errors import ModelError

keras = tf.keras


@pytest.mark.exhaustive
def test_layers_as_keras_exports_them_on_a_gpu():
    layers = {
        f"{kind.__name__}_{backwards}": kind(
            4,
            return_sequences=True,
            return_state=True,
            go_backwards=backwards,
            zero_output_for_mask=True,
            bias_initializer=keras.initializers.RandomNormal(stddev=0.5, seed=1),
        )
        for kind in (keras.layers.LSTM, keras.layers.GRU)
        for backwards in (False, True)
    }

    def plain(x, lengths):
        mask = tf.sequence_mask(lengths, tf.shape(x)[1])
        return {name: (layer(x), layer(x, mask=mask)) for name, layer in layers.items()}

    def on_gpu(x, lengths):
        build = {"is_cuda_build": True, "is_rocm_build": False}
        with (
            mock.patch("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: True),
            mock.patch.object(tf.sysconfig, "get_build_info", lambda: build),
        ):
            results = plain(x, lengths)
        ops = [op.type for op in tf.compat.v1.get_default_graph().get_operations()]
        assert ops.count("CudnnRNNV3") == 2 * len(layers)
        return results

    calls = [
        {"x": floats(batch, steps, 3), "lengths": integers(1, steps + 1, batch)}
        for batch, steps in [(3, 6), (1, 1)]
    ]
    plain(**{name: tf.constant(x) for name, x in calls[0].items()})
    weights = [weight.value for layer in layers.values() for weight in layer.weights]
    compare(on_gpu, *calls, keep=weights, oracle=plain, backends=["reference"])


def simple(x, first, **options):
    results = tf.raw_ops.CudnnRNN(input=x, input_h=first, input_c=0.0, params=floats(14), **options)
    return {"y": results.output, "last": results.output_h}


def test_a_plain_recurrence_by_its_formula():
    kernel, recurrent, bias = np.split(floats(14), [6, 10])

    def formula(x, first):
        states = [first[0]]
        for row in x:
            total = row @ kernel.reshape(2, 3).T + states[-1] @ recurrent.reshape(2, 2).T
            states.append(tf.tanh(total + bias[:2] + bias[2:]))
        return {"y": tf.stack(states[1:]), "last": states[-1][None]}

    inputs = {"x": floats(5, 4, 3), "first": floats(1, 4, 2)}
    compare(
        lambda x, first: simple(x, first, rnn_mode="rnn_tanh"),
        inputs,
        oracle=formula,
        backends=["reference"],
    )


def test_stacked_layers_are_refused():
    with pytest.raises(ModelError, match="only one layer"):
        inputs = {"x": floats(5, 4, 3), "first": floats(2, 4, 2)}
        Converted.of(lambda x, first: simple(x, first, rnn_mode="gru"), [inputs])
