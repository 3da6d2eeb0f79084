"""A bundle's signature as a pure JAX function, for `jit`, `vmap` and `grad`."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Mapping
from typing import Any

from ...base.errors import ConfigError, ModelError, printable
from ...bundle.program import FunctionPlan
from ...bundle.reader import Bundle
from ..model import locate
from ..signature import chosen_signature

JaxFunction = Callable[[Mapping[str, Any], Mapping[str, Any]], dict[str, Any]]


def _plan(bundle: Bundle, signature: str | None) -> FunctionPlan:
    if bundle.manifest.takes_sentences:
        raise ModelError(
            "a DRAGNN model runs its transitions on the host, so it is no JAX function"
        )
    name = chosen_signature(bundle.functions, signature)
    plan = bundle.functions[name]
    tensors = (*plan.inputs.values(), *plan.outputs.values(), *plan.states.values())
    if any(s.on_host for s in plan.segments) or any(x.dtype == "string" for x in tensors):
        work = ", ".join(bundle.manifest.components[plan.component].host) or "strings"
        raise ModelError(
            printable(
                f"the signature {name!r} has work that only the host can do ({work}), so it is no "
                "JAX function. Cut that work off, by converting the model with source.inputs and "
                "source.outputs set to the tensors around its numeric part"
            )
        )
    return plan


def as_jax(
    path: str | os.PathLike[str], signature: str | None = None
) -> tuple[JaxFunction, dict[str, Any]]:
    """Gives `fn` and `params`, such that `fn(params, inputs)` is the signature's dict of outputs.

    `params` holds the model's float weights, named by layer. `path` is what `load` takes.
    """
    if importlib.util.find_spec("jax") is None:
        raise ConfigError("as_jax needs jax: run 'pip install jax'")
    from .function import PureFunction

    bundle = Bundle(locate(os.fspath(path)))
    function = PureFunction(bundle, _plan(bundle, signature))
    return function, function.saved_parameters()
