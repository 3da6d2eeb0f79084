"""Convolutions over a sentence's steps, or over all pairs of them."""

from __future__ import annotations

from collections.abc import Mapping

from ...base.errors import ModelError
from ...graph.ir import Value
from ...graph.nn import windows
from ..activations import activation_named
from ..attributes import Attributes
from ..network import Network, Unit, register_unit
from .feed_forward import TRAINING


def _convolve(net: Network, scope: str, x: Value, window: tuple[int, int], depth: int) -> Value:
    """`x` is `[1, height, width, channels]`, and is padded as by TensorFlow's SAME."""
    weights = net.weight(f"{scope}/weights", *window, x.shape[3], depth)
    result = windows.convolve(net.b, x, weights, padding="same")
    return net.b.add(result, net.weight(f"{scope}/biases", depth))


class _Tower:
    def __init__(self, attributes: Attributes, prefix: str = "") -> None:
        self._widths = attributes.integers(f"{prefix}widths")
        self._depths = attributes.integers(f"{prefix}depths", "")
        self._output = max(0, attributes.integer(f"{prefix}output_embedding_dim", 0))
        self._activation = activation_named(attributes.text("nonlinearity", "relu"))
        self._depths += [self._output] if self._output else []
        if len(self._depths) == len(self._widths) + 1:
            del self._depths[0]  # specs of 2017 state the input's depth too
        if len(self._depths) != len(self._widths):
            raise ModelError(
                f"{prefix}widths has {len(self._widths)} layers, but {prefix}depths and "
                f"{prefix}output_embedding_dim give {len(self._depths)}"
            )

    def build(self, net: Network, scope: str, x: Value) -> list[Value]:
        """The input and every layer, as `[steps, depth]`."""
        layers = [x]
        for index, (width, depth) in enumerate(zip(self._widths, self._depths, strict=True)):
            image = net.b.reshape(x, [1, 1, *x.shape])
            image = _convolve(net, f"{scope}{index}", image, (1, width), depth)
            x = net.b.reshape(image, [x.shape[0], depth])
            if index + 1 < len(self._widths) or not self._output:
                x = self._activation(net.b, x)
            layers.append(x)
        return layers


@register_unit("ConvNetwork")
class Convolution(Unit):
    bulk = True

    def __init__(self, attributes: Attributes) -> None:
        attributes.ignore(TRAINING)
        self._tower = _Tower(attributes)

    def build(self, net: Network) -> Mapping[str, Value]:
        return {"conv_output": self._tower.build(net, "conv", net.input())[-1]}


@register_unit("ConvMultiNetwork")
class ConvolutionWithSideTower(Convolution):
    def __init__(self, attributes: Attributes) -> None:
        super().__init__(attributes)
        self._side = _Tower(attributes, "side_tower_")
        self._fork = attributes.integer("side_tower_index", 0)

    def build(self, net: Network) -> Mapping[str, Value]:
        layers = self._tower.build(net, "conv", net.input())
        if not 0 <= self._fork < len(layers):
            raise ModelError(f"side_tower_index must lie between 0 and {len(layers) - 1}")
        side = self._side.build(net, "side_conv", layers[self._fork])
        return {"conv_output": layers[-1], "conv_side_output": side[-1]}


@register_unit("PairwiseConvNetwork")
class PairwiseConvolution(Unit):
    bulk = True

    def __init__(self, attributes: Attributes) -> None:
        attributes.ignore(["dropout", "bias_init", "initialization"])
        self._widths, self._depths = attributes.integers("widths"), attributes.integers("depths")
        if not self._widths or len(self._widths) != len(self._depths):
            raise ModelError("widths and depths must each have a number for every layer")
        self._activation = activation_named(attributes.text("activation", "") or "relu")
        self._activated = (
            attributes.integers("activation_layers", "", least=0)
            + attributes.integers("relu_layers", "", least=0)  # its name in 2017
        ) or list(range(len(self._widths) - 1))

    def build(self, net: Network) -> Mapping[str, Value]:
        b, x = net.b, net.input()
        steps = x.shape[0]
        first = net.weights.shape(f"{net.spec.name}/conv0/weights") or ()
        if first[2:3] == (2 * x.shape[1],) or "sources" not in net.linked:
            # In 2017 a pair was the whole input of its column, and then that of its row.
            halves = [b.expand_dims(x, 0), b.expand_dims(x, 1)]
        else:
            halves = [b.expand_dims(net.link("sources"), 1), b.expand_dims(net.link("targets"), 0)]
        image = b.concat(
            [b.broadcast(half, [1, steps, steps, half.shape[2]]) for half in halves], 3
        )
        for index, (width, depth) in enumerate(zip(self._widths, self._depths, strict=True)):
            image = _convolve(net, f"conv{index}", image, (width, width), depth)
            if index in self._activated:
                image = self._activation(b, image)
        return {"conv_output": b.reshape(image, [steps, steps * self._depths[-1]])}
