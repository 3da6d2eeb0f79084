"""Imports a Keras file as one function, `serving_default`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...base.errors import CellmillError, FormatError, ModelError, printable
from ...base.names import natural_order
from ...graph.builder import Builder
from ...graph.ir import Value
from ...graph.model import Function, ImportedModel
from ...graph.passes import prune_cell
from ...graph.variants import with_variants
from ..interface import DEFAULT_SIGNATURE, Loaded
from ..naming import Naming, Sizes
from ..options import SourceOptions
from .architecture import Spec, read_spec
from .binding import bind
from .files.reader import KerasFile
from .nests import leaves
from .refusals import check_supported
from .registry import table_name
from .signature import ModelInput, inputs_of, output_names
from .tracer import MALFORMED, LayerTracer


@contextmanager
def reading_architecture(path: Path) -> Iterator[None]:
    try:
        yield
    except CellmillError:
        raise
    except (*MALFORMED, RecursionError) as error:
        problem = f"{path}: its config is not that of a model ({type(error).__name__}: {error})"
        raise FormatError(printable(problem)) from error


def read_model(file: KerasFile) -> Spec:
    if file.architecture is None:
        file.check_has_weights()
        raise ModelError(
            f"{file.path}: holds Keras weights without their model. Give the model's .keras, .h5 "
            "or .json file as source.model, and this file as source.checkpoint"
        )
    with reading_architecture(file.path):
        return read_spec(file.architecture, file.generation)


def _shape(declared: ModelInput, name: str, naming: Naming) -> Sizes:
    given = naming.shape(declared.name, name, declared.shape)
    if (shape := declared.shape if given is None else given) is None:
        raise ModelError(
            printable(
                f"the file does not give the shape of the input {name!r}. Give it in the "
                f"config, with null for a free size: source.shapes: {{{name}: [null, 3]}}"
            )
        )
    return shape


def _argument(model: Spec, inputs: list[Value]) -> Any:
    """The inputs as the outermost model takes them."""
    if table_name(model) == "FeatureSpace":
        return dict(zip(sorted(model.config["features"]), inputs, strict=True))
    return inputs if model.is_network else inputs[0]


def import_model(file: KerasFile, weights: KerasFile, options: SourceOptions) -> Loaded:
    spec = read_model(file)
    weights.check_has_weights()
    tracer = LayerTracer(file, weights, allows_random=options.random == "allow")
    naming = Naming(options.shapes, options.aliases)
    with reading_architecture(file.path):
        check_supported(spec, tracer.release)
        declared, root = inputs_of(spec), tracer.instances.make(spec)
    inputs = naming.renamed([each.name for each in declared])
    shapes = [_shape(each, name, naming) for each, name in zip(declared, inputs, strict=True)]

    def trace(b: Builder) -> Function:
        tracer.start(b)
        values = [
            b.input(each.dtype, [b.new_symbol() if size is None else size for size in shape])
            for each, shape in zip(declared, shapes, strict=True)
        ]
        results = tracer.call(root, spec, False, _argument(spec, values))
        if not all(isinstance(result, Value) for result in leaves(results)):
            raise ModelError(f"{file.path}: an output of the model is no tensor")
        states = tracer.states.values()
        cell = prune_cell(b.finish([*leaves(results), *(x for _, _, now in states for x in now)]))
        outputs = naming.renamed(output_names(spec, results))
        state_names = tuple(name for names, _, _ in states for name in names)
        return Function(DEFAULT_SIGNATURE, cell, tuple(inputs), tuple(outputs), state_names)

    function: Function = with_variants(trace)
    naming.check()
    variables = tracer.values | bind(root, weights, tracer.instances.ambiguous)
    used = {name: variables[name] for name in sorted(function.variables, key=natural_order)}
    model = ImportedModel({DEFAULT_SIGNATURE: function}, used, warnings=list(tracer.warnings))
    return Loaded(model, facts={"keras": file.version}, needs_comparison=tracer.release.in_doubt())
