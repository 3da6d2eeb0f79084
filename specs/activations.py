"""The nonlinearities of `tf.nn`, with their default arguments."""

from __future__ import annotations

from ..base.errors import ModelError
from ..graph.nn import activations
from ..graph.nn.recurrent import Activation
from .faults import unknown

_NAMES = (
    "relu relu6 leaky_relu elu selu tanh sigmoid softplus softsign silu gelu softmax log_softmax"
)
ACTIVATIONS: dict[str, Activation] = {name: getattr(activations, name) for name in _NAMES.split()}
ACTIVATIONS["swish"] = activations.silu


def activation_named(name: str) -> Activation:
    if name.lower() not in ACTIVATIONS:
        raise ModelError(unknown("nonlinearity", name, ACTIVATIONS))
    return ACTIVATIONS[name.lower()]
