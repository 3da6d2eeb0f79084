"""Which variables Google's runtime looks up for a MasterSpec, and in which order.

It refuses what that runtime refuses, since no other program reads the result.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..base.errors import ModelError
from ..formats.dtypes import TensorTypes
from ..formats.variables.store import Format
from ..protos.dragnn_pb2 import ComponentSpec, LinkedFeatureChannel, MasterSpec
from ..specs.attributes import Attributes
from ..specs.components import place_of
from ..specs.faults import Faults, unknown
from ..specs.names import unit_name
from ..specs.transformers import selection, traits
from ..specs.weights import WeightFinder
from . import variables
from .variables import Derive, StoreEntry

# The width of each layer by name. None is a pairwise layer, which has a column for each token.
Layers = Mapping[str, int | None]

_TRAINING_PARAMETERS = (
    *("dropout_keep_prob", "dropout_per_sequence", "dropout_all_layers"),
    *("initialize_bias_zero", "initialize_softmax_zero", "initialize_hidden_orthogonal"),
)
_LSTM_WIDTH_MULTIPLE = 8


def look_up_variables(
    spec: MasterSpec, checkpoint: TensorTypes, cell_layers: Mapping[str, Layers], faults: Faults
) -> list[StoreEntry]:
    """The variables to store for a transformed spec. `cell_layers` is by compiled component."""
    # Google's converter takes a moving average wherever there is one, whatever the graph reads.
    weights = WeightFinder(checkpoint, None)
    layers: dict[str, Layers | None] = {}
    found: list[StoreEntry] = []
    for component in spec.component:
        own = faults.inside(f"component {component.name!r}")
        lookups = _Lookups(component, weights, layers, own)
        layers[component.name] = None  # until they are known, links to it are not judged
        with own.catching():
            found += [
                replace(v, name=f"{component.name}/{v.name}") for v in lookups.run(cell_layers)
            ]
    return found


class _Lookups:
    """Follows the start-up of one component in Google's runtime."""

    def __init__(
        self,
        spec: ComponentSpec,
        weights: WeightFinder,
        layers: dict[str, Layers | None],
        faults: Faults,
    ) -> None:
        self._spec, self._weights, self._layers, self._faults = spec, weights, layers, faults

    def run(self, cell_layers: Mapping[str, Layers]) -> list[StoreEntry]:
        kind = selection.best_component(self._spec)
        if kind is None:
            raise ModelError(
                f"Google's runtime has no component for the builder "
                f"{self._spec.component_builder.registered_name!r} with these features and the "
                f"unit {unit_name(self._spec)!r}"
            )
        if kind == selection.BIAFFINE:
            return self._biaffine()
        if kind in (selection.HEAD_SELECTION, selection.MST_SOLVER):
            self._decoder(kind)
            return []
        if self._spec.attention_component:
            raise ModelError("Google's runtime has no attention; attention_component is set")
        if self._spec.name in cell_layers:
            self._compiled(cell_layers[self._spec.name])
            return []
        if "Myelin" in kind or "Xla" in kind:
            raise ModelError("it is already compiled; give the MasterSpec that came with the model")
        return self._network(kernel_first=kind != "BulkDynamicComponent")

    def _declare(self, layers: Layers) -> None:
        self._layers[self._spec.name] = layers
        if self._spec.num_actions != 1 and layers.get("logits") != self._spec.num_actions:
            self._faults.add(
                f"num_actions is {self._spec.num_actions}, so it needs a layer 'logits' that wide"
            )

    def _raw(self, name: str, *shape: int | None) -> Derive:
        """A variable of the checkpoint. A size of None follows from a fault already reported."""
        key = self._weights.key(f"{self._spec.name}/{name}")
        dtype, found = self._weights.types.get(key, (None, ()))
        if dtype is None:
            self._faults.add(f"the checkpoint has no variable {key!r}")
        elif None not in shape and (dtype, tuple(found)) != ("float32", shape):
            self._faults.add(
                f"the spec needs the variable {key!r} to be float32{list(shape)}, but the "
                f"checkpoint has {dtype}{list(found)}"
            )
        return lambda read: read(key)

    # Features

    def _source_width(self, link: LinkedFeatureChannel, *, pairwise: bool = False) -> int | None:
        faults = self._faults.inside(place_of(link))
        if link.size != 1:
            faults.add(f"size is {link.size}, and Google's runtime takes only links of size 1")
        if link.source_component not in self._layers:
            faults.add(unknown("earlier component", link.source_component, self._layers))
        layers = self._layers.get(link.source_component)
        if layers is None:
            return None
        if link.source_layer not in layers:
            faults.add(unknown("layer of Google's runtime", link.source_layer, layers))
        elif pairwise != (layers[link.source_layer] is None):
            need = "must" if pairwise else "must not"
            faults.add(f"source_layer {link.source_layer!r} {need} have a column for each token")
        return layers.get(link.source_layer)

    def _fixed(self) -> tuple[list[StoreEntry], int]:
        found, width = [], 0
        for index, channel in enumerate(self._spec.fixed_feature):
            if min(channel.embedding_dim, channel.size, channel.vocabulary_size) < 1:
                raise ModelError(
                    f"{place_of(channel)}: Google's runtime needs embedding_dim, size and "
                    "vocabulary_size, all above 0"
                )
            name = f"fixed_embedding_matrix_{index}"
            raw = self._raw(name, channel.vocabulary_size + 1, channel.embedding_dim)
            trimmed = variables.rows(raw, slice(-1))
            found.append(StoreEntry(f"{name}/trimmed", trimmed, Format.ROW_MAJOR_MATRIX))
            width += channel.size * channel.embedding_dim
        return found, width

    def _linked(self) -> tuple[list[StoreEntry], list[int | None]]:
        found, widths = [], []
        for index, link in enumerate(self._spec.linked_feature):
            width = self._source_width(link)
            if link.embedding_dim >= 0:
                name = f"linked_embedding_matrix_{index}"
                raw = self._raw(name, width and width + 1, link.embedding_dim)
                matrix, last = (variables.rows(raw, part) for part in (slice(-1), slice(-1, None)))
                width = link.embedding_dim
                found += [
                    variables.flexible(f"{name}/weights", matrix, width),
                    StoreEntry(f"{name}/out_of_bounds", last),
                ]
            widths.append(width if link.size == 1 else None)
        return found, widths

    # Network units

    def _compiled(self, layers: Layers) -> None:
        self._declare(layers)
        self._linked()
        for channel in self._spec.fixed_feature:
            if "char-ngram" in channel.fml:
                self._faults.inside(place_of(channel)).warn(
                    "a compiled cell takes one id for each feature and char-ngram gives many, so "
                    "Google's runtime will fail when it runs this cell; `cellmill convert` "
                    "makes a bundle that runs it"
                )

    def _network(self, *, kernel_first: bool) -> list[StoreEntry]:
        unit = unit_name(self._spec)
        if unit not in traits.RUNTIME_UNITS:
            raise ModelError(
                f"Google's runtime has no network unit {unit!r}, only "
                + " and ".join(traits.RUNTIME_UNITS)
            )
        attributes = Attributes(self._spec.network_unit.parameters)
        attributes.ignore(_TRAINING_PARAMETERS)
        is_lstm = unit == "LSTMNetwork"
        hidden = attributes.integers("hidden_layer_sizes", None if is_lstm else "")
        has_logits = not attributes.flag("omit_logits") and self._spec.num_actions != 1
        layers = {f"layer_{index}": width for index, width in enumerate(hidden)}
        layers |= {"last_layer": hidden[-1]} if hidden else {}
        self._declare(layers | ({"logits": self._spec.num_actions} if has_logits else {}))

        fixed, fixed_width = self._fixed()
        linked, widths = self._linked()
        width = None if None in widths else fixed_width + sum(filter(None, widths))
        if is_lstm:
            kernel = self._lstm(attributes, width, hidden)
        else:
            kernel = self._feed_forward(attributes, width, hidden, has_logits)
        attributes.refuse_unknown()
        if has_logits:
            kernel += self._dense("softmax", [width, *hidden][-1], self._spec.num_actions)
        return [*kernel, *fixed, *linked] if kernel_first else [*fixed, *linked, *kernel]

    def _dense(self, suffix: str, rows: int | None, width: int) -> list[StoreEntry]:
        bias, matrix = f"bias_{suffix}", f"weights_{suffix}"
        return [
            StoreEntry(bias, self._raw(bias, width)),
            variables.flexible(matrix, self._raw(matrix, rows, width), width),
        ]

    def _feed_forward(
        self, attributes: Attributes, width: int | None, hidden: list[int], has_logits: bool
    ) -> list[StoreEntry]:
        for name in ("layer_norm_input", "layer_norm_hidden"):
            if attributes.flag(name):
                raise ModelError(f"Google's runtime has no layer norm, and {name} is true")
        if (nonlinearity := attributes.text("nonlinearity", "relu")) != "relu":
            raise ModelError(f"Google's runtime has only relu, not {nonlinearity!r}")
        # Google's runtime checks the next layer's rows against the width after padding.
        for size in hidden if has_logits else hidden[:-1]:
            if size % (variables.flexible_block(size) or 1):
                self._faults.add(
                    f"hidden_layer_sizes has {size}, and in Google's runtime a layer that "
                    "another follows must be a multiple of 32 or 48 wide"
                )
        layers = enumerate(zip([width, *hidden], hidden, strict=False))
        return [each for index, shape in layers for each in self._dense(str(index), *shape)]

    def _lstm(
        self, attributes: Attributes, width: int | None, hidden: list[int]
    ) -> list[StoreEntry]:
        in_bfloat16 = attributes.flag("use_bfloat16_matrices")
        attributes.refuse_unknown()
        if len(hidden) != 1 or hidden[0] % _LSTM_WIDTH_MULTIPLE:
            raise ModelError(
                f"hidden_layer_sizes is {hidden}, and Google's LSTM needs one multiple of "
                f"{_LSTM_WIDTH_MULTIPLE}"
            )
        if any(link.name in ("lstm_h", "lstm_c") for link in self._spec.linked_feature):
            raise ModelError("Google's runtime cannot take an LSTM's state from a link")
        (size,) = hidden

        def gates(prefix: str, *shape: int | None) -> Derive:
            return variables.side_by_side(*(self._raw(prefix + gate, *shape) for gate in "ico"))

        matrices = {
            "x_to_ico": gates("x2", width, size),
            "h_to_ico": gates("h2", size, size),
            "c2i": self._raw("c2i", size, size),
            "c2o": self._raw("c2o", size, size),
        }
        found = [
            variables.lstm_matrix(name, derive, in_bfloat16) for name, derive in matrices.items()
        ]
        return [*found, StoreEntry("ico_bias", gates("b", size))]

    # The components of a graph-based parser

    def _biaffine(self) -> list[StoreEntry]:
        links = {link.name: link for link in self._spec.linked_feature}
        forms = sorted(
            (link.name, link.embedding_dim, link.fml, link.source_translator)
            for link in self._spec.linked_feature
        )
        wanted = [(name, -1, "input.focus", "identity") for name in ("sources", "targets")]
        if forms != wanted or self._spec.fixed_feature or traits.is_recurrent(self._spec):
            raise ModelError(
                "Google's biaffine component takes only the links 'sources' and 'targets', "
                "unembedded, with the fml input.focus and the identity translator"
            )
        sources, targets = (self._source_width(links[name]) for name in ("sources", "targets"))
        self._layers[self._spec.name] = {"adjacency": None}
        arc = self._raw("weights_arc", sources, targets)
        source, root = self._raw("weights_source", sources), self._raw("root", sources)
        return [
            StoreEntry("weights_arc", arc, Format.ROW_MAJOR_MATRIX),
            StoreEntry("weights_source", source),
            StoreEntry("root_weights", variables.product(root, arc)),
            StoreEntry("root_bias", variables.product(root, source)),
        ]

    def _decoder(self, kind: str) -> None:
        self._source_width(self._spec.linked_feature[0], pairwise=True)
        self._layers[self._spec.name] = {}
        if kind == selection.MST_SOLVER:
            attributes = Attributes(self._spec.network_unit.parameters)
            attributes.flag("forest")
            attributes.ignore(["loss"])
            attributes.refuse_unknown()
