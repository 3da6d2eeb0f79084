"""Converts a Keras model to primitives, call by call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ...base.errors import CellmillError, ModelError, printable
from ...graph import dtypes, sizes
from ...graph.builder import Builder
from ...graph.dtypes import Array
from ...graph.ir import Value
from ...graph.model import Variable
from ...graph.sizes import Dim
from ..op_table import Refusal
from .architecture import Spec
from .files.reader import KerasFile
from .instances import LayerInstance, LayerInstances, Weight
from .layer import Layer
from .nests import leaves, mapped
from .policies import policy_of
from .refusals import problems_of
from .registry import entry_of, table_name
from .releases import Release, Rule

MAX_CALLS = 100_000
# What a config or call of the wrong form makes a handler raise.
MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError, AttributeError)
_HALF_POLICIES = ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16")


class LayerError(ModelError):
    """A refusal that already names its layer."""


class LayerTracer:
    """Calls the function of each layer, and keeps the masks, states and variables among them."""

    def __init__(self, model: KerasFile, weights: KerasFile, *, allows_random: bool) -> None:
        self.b = Builder()
        self.model, self.weights = model, weights
        self.release = Release(model.version or weights.version, model.generation)
        self.allows_random = allows_random
        self.instances = LayerInstances(weights)
        self.masks: dict[Value, Value] = {}
        self.warnings: dict[str, None] = {}
        # The variables that are not weights: vocabularies, and the first values of states.
        self.values: dict[str, Variable] = {}
        # Of each stateful layer, the variables, the values on entry and the present values.
        self.states: dict[LayerInstance, tuple[list[str], list[Value], list[Value]]] = {}
        # What a wrapper, such as one that prunes, does to each weight of the layer inside it.
        self.change_weight: Callable[[LayerInstance, str, Value], Value] = lambda _, __, w: w
        self._names: dict[tuple[LayerInstance, str], str] = {}
        self._path: list[str] = []
        self._calls = 0

    def start(self, b: Builder) -> None:
        """Begins a cell. The cells of one model share its variables."""
        self.b, self.masks, self.states, self._calls = b, {}, {}, 0

    def _name(self, layer: LayerInstance, name: str) -> str:
        """Numbers a variable by its first use, which the layers' names do not affect."""
        return self._names.setdefault((layer, name), f"variable/{len(self._names)}")

    def weight(
        self, layer: LayerInstance, name: str, dtype: str, shape: Sequence[Dim], trainable: bool
    ) -> Value:
        fixed = self.fixed(shape, f"its {name}")
        fresh = Weight(name, dtype, fixed, trainable, self._name(layer, name))
        weight = layer.weights.setdefault(name, fresh)
        if weight.shape != fixed:
            raise Refusal(f"its {name} cannot be both {list(weight.shape)} and {list(fixed)}")
        return self.b.variable(weight.variable, dtype, fixed)

    def table(self, layer: LayerInstance, name: str, array: Array) -> Value:
        """An array as a variable, so that other contents need no other code."""
        variable = Variable(dtypes.name_of(array.dtype), array.shape, value=array)
        self.values[self._name(layer, name)] = variable
        return self.b.variable(self._name(layer, name), variable.dtype, variable.shape)

    def state(self, layer: LayerInstance, like: Sequence[Value]) -> list[Value]:
        """The present state of a layer, as a list to assign to. It starts at zero."""
        if layer not in self.states:
            names, values = [self._name(layer, f"state {i}") for i in range(len(like))], []
            for name, each in zip(names, like, strict=True):
                shape = self.fixed(each.shape, "its state")
                self.values[name] = Variable(
                    each.dtype, shape, value=dtypes.zeros(shape, each.dtype)
                )
                values.append(self.b.input(each.dtype, shape))
            self.states[layer] = names, values, list(values)
        return self.states[layer][2]

    def fixed(self, shape: Sequence[Dim], what: str) -> tuple[int, ...]:
        resolved = [self.b.resolve(dim) for dim in shape]
        if not sizes.is_static(resolved):
            raise Refusal(f"{what} has the shape {resolved}. Fix the sizes with source.shapes")
        return sizes.evaluate_shape(tuple(resolved), {})

    def with_mask(self, x: Value, mask: Value | None) -> Value:
        """Masks are kept by value, so a tensor that gets another mask becomes another value."""
        if self.masks.get(x) is mask:
            return x
        x = self.b.emit("reshape", [x], x.dtype, x.shape)
        if mask is not None:
            self.masks[x] = mask
        return x

    def call(
        self, layer: LayerInstance, spec: Spec, training: bool, /, *args: Any, **kwargs: Any
    ) -> Any:
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise LayerError(f"the model calls its layers more than {MAX_CALLS:,} times")
        # Messages and origins name the layers of models, but not the outermost or the parts of one.
        is_named = layer.place.split("/")[-2:-1] == ["layers"] and bool(spec.name)
        self._path += [spec.name] if is_named else []
        path = "/".join(self._path)
        try:
            with self.b.origin(path):
                return self._convert(layer, spec, training, list(args), kwargs)
        except LayerError:
            raise
        except (CellmillError, *MALFORMED) as error:
            reason = str(error)
            if not isinstance(error, CellmillError):
                reason = f"its config or inputs do not fit ({type(error).__name__}: {error})"
            place = f"{path or spec.name} ({table_name(spec)})"
            raise LayerError(printable(f"the layer {place}: {reason}")) from error
        finally:
            del self._path[len(self._path) - is_named :]

    def _convert(
        self,
        instance: LayerInstance,
        spec: Spec,
        training: bool,
        args: list[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        entry, name = entry_of(spec), table_name(spec)
        if problems := problems_of(spec, self.release):
            raise Refusal("; ".join(problems))
        assert entry is not None
        instance.is_called = True
        dtype = "float32"
        # For each mask that the call names, the one that its tensor had.
        masks_to_pass: dict[Value | None, Value | None] = {}
        if name.startswith(("tf.", "ops.")):
            if name.startswith("ops."):
                kwargs = spec.config | kwargs
            kwargs.pop("name", None)
        else:
            if (given := kwargs.pop("training", None)) is not None:
                training = bool(given) and not self.release.follows(Rule.PREDICT_OVERRIDES_TRAINING)
            args = args or [kwargs.pop(_first_name(entry.handler, kwargs))]
            if floats := self._float_type(spec):
                dtype = floats
                args, kwargs = mapped(lambda x: self._autocast(x, floats), [args, kwargs])
            own, args[0] = args[0], self._with_masks(args[0], kwargs.get("mask"))
            for x, masked in zip(leaves(own), leaves(args[0]), strict=True):
                if masked is not x and "layers" in spec.config:
                    self.masks[x] = self.masks[masked]  # a model puts it on the caller's tensor
                elif masked is not x:
                    masks_to_pass[self.masks[masked]] = self.masks.get(x)
            args[0] = own if "layers" in spec.config else args[0]
            if "mask" not in inspect.signature(entry.handler).parameters:
                kwargs.pop("mask", None)
        if name.startswith("Lambda:"):
            kwargs = (spec.config.get("arguments") or {}) | kwargs
        layer = Layer({**entry.defaults, **spec.config}, self.b, dtype, instance, self, training)
        try:
            inspect.signature(entry.handler).bind(layer, *args, **kwargs)
        except TypeError as error:
            raise Refusal(f"this way of calling it is not supported ({error})") from error
        results = entry.handler(layer, *args, **kwargs)

        def with_its_mask(y: Value) -> Value:
            mask = self.masks.get(y) if y in layer.masked_results else None
            if mask in masks_to_pass and not layer.follows(Rule.NAMED_MASK_IS_PASSED_ON):
                mask = masks_to_pass[mask]
            return self.with_mask(y, mask)

        return mapped(with_its_mask, results)

    def _with_masks(self, x: Any, mask: Any) -> Any:
        if isinstance(x, Value):
            (mask,) = leaves(mask)[:1] or [None]
            return x if mask is None else self.with_mask(x, mask)
        if mask is None:
            return x
        if isinstance(x, dict):
            return {key: self._with_masks(item, mask.get(key)) for key, item in x.items()}
        masks = [*(mask if isinstance(mask, list | tuple) else [mask]), *[None] * len(x)]
        return [self._with_masks(item, each) for item, each in zip(x, masks, strict=False)]

    def _float_type(self, spec: Spec) -> str | None:
        """The type to which a layer casts its float inputs, if it does."""
        policy = policy_of(spec.config).name
        never_casts = "layers" in spec.config or spec.class_name == "TensorFlowOpLayer"
        if never_casts or policy in (None, "_infer", *dtypes.TENSORS - dtypes.FLOATS):
            return None
        if policy in _HALF_POLICIES:
            self.warnings[
                f"layers with the dtype {policy} compute in float32 here, and give float32. "
                "Keras's results differ by its rounding to 16 bits"
            ] = None
            return "float32"
        if policy not in dtypes.FLOATS:
            raise Refusal(f"the dtype policy {policy} is not supported")
        return policy

    def _autocast(self, x: Any, dtype: str) -> Any:
        if not isinstance(x, Value) or x.dtype not in dtypes.FLOATS or x.dtype == dtype:
            return x
        is_dropped = x in self.masks and self.release.follows(Rule.AUTOCAST_DROPS_MASK)
        return self.with_mask(self.b.cast(x, dtype), None if is_dropped else self.masks.get(x))


def _first_name(handler: Any, kwargs: dict[str, Any]) -> str:
    """The keyword under which a call gives its first argument."""
    own = list(inspect.signature(handler).parameters)[1]
    return next((name for name in (own, "inputs", "sequences", "data") if name in kwargs), own)
