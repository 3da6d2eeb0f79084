"""Imports a TensorFlow graph as cells: one for each signature, or one between given tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...base.errors import ConfigError, ModelError, printable
from ...formats.checkpoint.object_graph import checkpoint_keys
from ...formats.checkpoint.reader import CheckpointReader, tensor_types
from ...formats.recognise import WARMUP_FILE
from ...formats.saved_model.signatures import callable_signatures
from ...graph.model import ImportedModel
from ...protos import tensorflow_pb2 as pb
from ..naming import Naming
from ..options import SourceOptions
from . import loading
from .functions import FunctionBuilder
from .library import Library
from .resources import Resources
from .signatures.bare_call import add_call
from .signatures.cuts import cut
from .signatures.inner_types import fill_types
from .signatures.ranks import RankFinder
from .signatures.reader import check_types, read_signature
from .signatures.records import GraphSignature
from .signatures.seen_ranks import seen_ranks
from .tf_graph import LimitError, read_nodes

if TYPE_CHECKING:
    from ...formats.saved_model.reader import SavedModel


DEFAULT = "serving_default"
_MAX_NOTED = 3


@dataclass
class ImportedGraph(ImportedModel):
    left_out: dict[str, list[str]] = field(default_factory=dict)  # signatures, with their problems


class Importer:
    """Imports one graph. Making one settles its signatures, for which it may edit the graph."""

    def __init__(
        self,
        meta_graph: pb.MetaGraphDef,
        resources: Resources,
        options: SourceOptions,
        *,
        keys: Mapping[int, str] | None = None,
        needs_signature: bool = True,
    ) -> None:
        """`keys` has the checkpoint key of each variable, by its number in the object graph."""
        self.meta_graph, self._resources, self._options = meta_graph, resources, options
        graph = meta_graph.graph_def
        nodes, library = read_nodes(graph.node), Library(graph)
        loading.load(meta_graph, nodes, library, resources)
        defined = callable_signatures(meta_graph)
        self.is_edited = not defined or bool(options.inputs or options.outputs)
        if not defined and meta_graph.HasField("object_graph_def"):
            holders = loading.variable_nodes(nodes, library, resources)
            variables = {n: holders[key] for n, key in (keys or {}).items() if key in holders}
            defined = {DEFAULT: call} if (call := add_call(meta_graph, variables)) else {}
        if not defined and needs_signature and not options.outputs:
            raise ModelError(
                "the model has no signatures. Export it with model.export(path), or with "
                "tf.saved_model.save(..., signatures=...), or name its tensors in source.inputs "
                "and source.outputs"
            )
        self.defined = self._chosen(defined)
        self._nodes = read_nodes(graph.node) if self.is_edited else nodes
        self._builder = FunctionBuilder(
            self._nodes, library, resources, loading.asset_feeds(meta_graph)
        )

    def _chosen(self, defined: dict[str, pb.SignatureDef]) -> dict[str, pb.SignatureDef]:
        options, names = self._options, list(defined) or [DEFAULT]
        if absent := [name for name in options.signatures or () if name not in names]:
            raise ConfigError(printable(f"signatures: the model has {names}, but not {absent}"))
        names = [n for n in names if options.signatures is None or n in options.signatures]
        if defined and not options.inputs and not options.outputs:
            return {name: defined[name] for name in names}
        names = [DEFAULT] if options.signatures is None and DEFAULT in names else names
        if len(names) != 1:
            problem = f"a cut applies to one signature. Choose one of {names} in source.signatures"
            raise ConfigError(printable(problem))
        (name,) = names
        return {name: cut(self.meta_graph, defined.get(name), options.inputs, options.outputs)}

    def model(self, warmup: Path | None = None) -> ImportedGraph:
        """Unless the options list signatures, those that fail are left out, but for the default."""
        options, builder = self._options, self._builder
        if self.is_edited:
            for each in self.defined.values():
                fill_types(each, self.meta_graph, self._nodes, builder.trial)
        producer = self.meta_graph.graph_def.versions.producer
        naming = Naming(options.shapes, options.aliases)
        read = {
            n: read_signature(x, self._nodes, producer, naming) for n, x in self.defined.items()
        }
        naming.check()
        optional = set(self.defined) - {DEFAULT} if options.signatures is None else set()
        signatures, left_out, notes = {}, {}, {}
        for name, signature in read.items():
            try:
                check_types(signature, self._nodes)
                signatures[name], notes[name] = self._ranked(name, signature, warmup)
            except ModelError as error:
                left_out[name] = [str(error).partition("\n")[0]]
                is_last = len(left_out) == len(self.defined)
                if name not in optional or is_last or isinstance(error, LimitError):
                    raise
        functions, failed = builder.functions(signatures, optional)
        left_out |= failed
        warnings = [note for name in functions for note in notes[name]]
        warnings += [*self._resources.warnings, *(_left_out(*each) for each in left_out.items())]
        variables = builder.variables(functions)
        return ImportedGraph(functions, variables, {}, list(dict.fromkeys(warnings)), left_out)

    def _ranked(
        self, name: str, signature: GraphSignature, warmup: Path | None
    ) -> tuple[GraphSignature, list[str]]:
        unknown = [key for key, each in signature.inputs.items() if each.shape is None]
        if not unknown:
            return signature, []
        inputs = dict(signature.inputs)
        for key in unknown:
            if (default := self._builder.default(signature, key)) is not None:
                inputs[key] = replace(inputs[key], likely_rank=default.ndim)
        finder = RankFinder(GraphSignature(inputs, signature.outputs), self._builder.trial)
        return finder.settled(seen_ranks(name, self._options, warmup)), finder.notes


def _left_out(name: str, problems: Sequence[str]) -> str:
    more = f"; and {len(problems) - _MAX_NOTED} more" if len(problems) > _MAX_NOTED else ""
    return printable(
        f"the signature {name!r} was left out: {'; '.join(problems[:_MAX_NOTED])}{more}"
    )


def saved_model_importer(
    saved_model: SavedModel, checkpoint: CheckpointReader | None, options: SourceOptions
) -> Importer:
    meta_graph = saved_model.meta_graph(options.tags)
    is_flat = not meta_graph.HasField("object_graph_def")
    resources = Resources(
        tensor_types(checkpoint), folder=saved_model.folder, shares_by_name=is_flat
    )
    is_bare = not callable_signatures(meta_graph)
    keys = checkpoint_keys(checkpoint) if checkpoint is not None and is_bare else {}
    return Importer(meta_graph, resources, options, keys=keys)


def import_saved_model(
    saved_model: SavedModel, checkpoint: CheckpointReader | None, /, **settings: Any
) -> ImportedGraph:
    """One function for each signature. The checkpoint gives types and shapes, but no values.

    The settings are fields of `SourceOptions`.
    """
    warmup = saved_model.folder / WARMUP_FILE
    importer = saved_model_importer(saved_model, checkpoint, SourceOptions(**settings))
    return importer.model(warmup if warmup.is_file() else None)
