"""Ops for `onnx.reference`, in place of those that it runs otherwise than ONNX defines them.

With its own, a correct conversion would fail the comparison. Like `oracle.py`, this uses nothing
of cellmill's.
"""

import itertools
from typing import Any

import numpy as np
from onnx.reference import op_run, ops
from onnx.reference.ops import aionnxml

OpRun: Any = op_run.OpRun


class _Wrapper(OpRun):  # type: ignore[misc]
    """`self.own` runs the reference's own op, with this node's attributes."""

    def __init__(self, node: Any, parameters: Any) -> None:
        self.opset = parameters["opsets"][node.domain]
        load: Any = aionnxml.load_op if node.domain else ops.load_op
        self._own = load(node.domain, node.op_type, self.opset)(node, parameters)
        super().__init__(node, parameters, self._own._schema)

    def own(self, *inputs: Any, **attributes: Any) -> Any:
        return self._own._run(*inputs, **attributes)

    def decline(self, what: str) -> None:
        raise NotImplementedError(f"its {self.op_type} is wrong with {what}. Install onnxruntime")


class BatchNormalization(OpRun):  # type: ignore[misc]
    """Before opset 14, its own uses the statistics of the batch."""

    def _run(self, x: Any, *weights: Any, epsilon: float, **_: Any) -> Any:
        scale, bias, mean, variance = (
            each.reshape(each.shape + (1,) * (x.ndim - 1 - each.ndim)) for each in weights
        )
        return (((x - mean) / np.sqrt(variance + epsilon) * scale + bias).astype(x.dtype),)


class _OverAxes(_Wrapper):
    """Before opset 13, the axis is 1 by default, and all later axes count with it."""

    def _run(self, x: Any, axis: int) -> Any:
        if self.opset >= 13:
            return self._own.run(x)
        axis, self._own.axis = axis if self.onnx_node.attribute else 1, -1
        rows = x.reshape(*x.shape[:axis], np.prod(x.shape[axis:]))
        return (self._own.run(rows)[0].reshape(x.shape),)


class _Recurrent(_Wrapper):
    """Its own ignores the lengths of the sequences, so each is run alone."""

    def _run(self, x: Any, *rest: Any, **attributes: Any) -> Any:
        usual = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
        pairs = zip(attributes["activations"] or (), itertools.cycle(usual[self.op_type]))
        if attributes["clip"] or attributes.get("input_forget") or any(a != b for a, b in pairs):
            self.decline("clip, input_forget or other activations")
        results = [np.array(each) for each in self.own(x, *rest, **attributes)]
        lengths = rest[3] if rest[3:] and rest[3] is not None else ()
        if len(lengths) and attributes.get("layout"):
            self.decline("sequence_lens and layout 1")
        for row, length in enumerate(lengths):
            first = [None if each is None else each[:, [row]] for each in rest[4:6]]
            inputs = x[:length, [row]], *rest[:3], None, *first, *rest[6:]
            alone = self.own(*inputs, **attributes) if length else ()
            for whole in results:
                whole[..., row, :] = 0
            for whole, part in zip(results, alone, strict=False):
                whole[: len(part), ..., row, :] = part[..., 0, :]
        return tuple(results)


class Loop(OpRun):  # type: ignore[misc]
    """Its own takes an absent condition for false, and gives collected results the wrong rank."""

    def need_context(self) -> bool:
        return True

    def _run(self, most: Any, goes_on: Any, *values: Any, context: Any, body: Any, **_: Any) -> Any:
        goes_on, count = np.array(True) if goes_on is None else goes_on, len(values)
        collected: list[Any] = [[] for _ in body.output_names[1 + count :]]
        for index in itertools.count():
            if not goes_on or (most is not None and index >= most):
                break
            given = zip(body.input_names, (np.array(index), goes_on, *values), strict=False)
            goes_on, *results = body.run(None, context | dict(given))
            values = tuple(results[:count])
            for rows, row in zip(collected, results[count:], strict=True):
                rows.append(row)
        return *values, *map(np.stack, collected)


class Resize(_Wrapper):
    """Its own multiplies sizes by scales in float64, where 10 times float32's 0.7 is below 7."""

    def _run(self, x: Any, *rest: Any, **attributes: Any) -> Any:
        if self.opset < 11:
            self.decline("opset 10")
        if rest[1:] and rest[1] is not None and rest[1].size:
            sizes = np.array(x.shape)[attributes.get("axes") or ...]
            wanted, scales = np.floor(np.float32(sizes) * rest[1]), rest[1].astype(np.float64)
            scales = np.where(sizes * scales < wanted, np.nextafter(wanted / sizes, np.inf), scales)
            rest = rest[0], scales, *rest[2:]
        return self.own(x, *rest, **attributes)


class SVMClassifier(_Wrapper):
    op_domain = "ai.onnx.ml"

    def _run(self, x: Any, **attributes: Any) -> Any:
        if attributes["prob_a"] is not None and len(attributes["prob_a"]) > 1:
            self.decline("probabilities of more than two classes")
        return self.own(x, **attributes)


FIXES: list[Any] = [BatchNormalization, Loop, Resize, SVMClassifier]
FIXES += [type(name, (_OverAxes,), {}) for name in ("Softmax", "LogSoftmax", "Hardmax")]
FIXES += [type(name, (_Recurrent,), {}) for name in ("RNN", "GRU", "LSTM")]
