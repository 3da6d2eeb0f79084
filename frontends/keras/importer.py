"""Imports a Keras file as one function, `serving_default`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...base.errors import CellmillError, FormatError, ModelError, printable
from ...base.names import natural_order
from ...graph.builder import Builder
from ...graph.ir import Value
from ...graph.model import Function, ImportedModel
from ...graph.passes import prune_cell
from ...graph.variants import with_variants
from ..options import SourceOptions
from .architecture import Spec, leaves, read_spec
from .binding import bind
from .files.forms import WEIGHTS
from .files.reader import KerasFile
from .refusals import check_supported
from .signature import Naming, inputs_of, output_names
from .tracer import MALFORMED, Tracer

SIGNATURE = "serving_default"


@contextmanager
def reading_architecture(path: Path) -> Iterator[None]:
    try:
        yield
    except CellmillError:
        raise
    except (*MALFORMED, RecursionError) as error:
        problem = f"{path}: its config is not that of a model ({type(error).__name__}: {error})"
        raise FormatError(printable(problem)) from error


def generation_of(file: KerasFile) -> int:
    """The major version of the Keras that wrote a file."""
    if file.version is None:
        if file.architecture is None:  # only weights
            return 3 if file.lists is None else 2
        if file.form == "json" and "module" in file.architecture:
            return 3
        raise FormatError(f"{file.path}: does not say which Keras wrote it")
    major = file.version.split(".")[0]
    if major == "0" and file.form != "hdf5":
        return 3  # Keras Core, its preview
    if major not in ("2", "3"):
        raise ModelError(
            printable(f"{file.path}: is from Keras {file.version}, but cellmill reads 2.0 to 3.x")
        )
    return int(major)


def check_has_weights(file: KerasFile) -> None:
    if file.weights is None:
        lack = "is only an architecture" if file.form == "json" else f"has no {WEIGHTS}"
        raise FormatError(f"{file.path}: {lack}. Give its weights as source.checkpoint")
    if file.lists is None and not any(g.endswith("vars") for g in file.weights.groups):
        if file.architecture is None:
            raise FormatError(f"{file.path}: is an HDF5 file, but holds no Keras model")
        raise FormatError(f"{file.path}: is incomplete: it has no weights")


def read_model(file: KerasFile) -> Spec:
    if file.architecture is None:
        check_has_weights(file)
        raise ModelError(
            f"{file.path}: holds Keras weights without their model. Give the model's .keras, .h5 "
            "or .json file as source.model, and this file as source.checkpoint"
        )
    with reading_architecture(file.path):
        return read_spec(file.architecture, generation_of(file))


def import_model(file: KerasFile, weights: KerasFile, options: SourceOptions) -> ImportedModel:
    spec, generation = read_model(file), generation_of(file)
    check_has_weights(weights)
    tracer, naming = Tracer(file, weights, generation), Naming(options.shapes, options.aliases)
    with reading_architecture(file.path):
        check_supported(spec)
        declared, root = inputs_of(spec), tracer.instances.make(spec)
    inputs = naming.renamed([each.name for each in declared])
    shapes = [naming.shape(each, name) for each, name in zip(declared, inputs, strict=True)]

    def trace(b: Builder) -> Function:
        tracer.start(b)
        values = [
            b.input(each.dtype, [b.new_symbol() if size is None else size for size in shape])
            for each, shape in zip(declared, shapes, strict=True)
        ]
        results = tracer.call(root, spec, False, values if spec.is_network else values[0])
        if not all(isinstance(result, Value) for result in leaves(results)):
            raise ModelError(f"{file.path}: an output of the model is no tensor")
        states = tracer.states.values()
        cell = prune_cell(b.finish([*leaves(results), *(x for _, _, now in states for x in now)]))
        outputs = naming.renamed(output_names(spec, results))
        state_names = tuple(name for names, _, _ in states for name in names)
        return Function(SIGNATURE, cell, tuple(inputs), tuple(outputs), state_names)

    function: Function = with_variants(trace)
    naming.check_all_used()
    variables = tracer.values | bind(root, weights, generation_of(weights))
    used = {name: variables[name] for name in sorted(function.variables, key=natural_order)}
    return ImportedModel({SIGNATURE: function}, used, warnings=list(tracer.warnings))
