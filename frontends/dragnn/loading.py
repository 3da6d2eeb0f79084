"""Checks a DRAGNN model, and builds its functions from the spec and the checkpoint's shapes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...base.errors import ModelError
from ...base.registrations import note_used
from ...formats.dtypes import TensorTypes
from ...graph.model import Function, ImportedModel
from ...protos.dragnn_pb2 import ComponentSpec, MasterSpec
from ...specs import units  # noqa: F401  (importing `units` registers them)
from ...specs.attributes import Attributes
from ...specs.components import (
    Channel,
    Component,
    choosing_layer,
    is_bulk,
    place_of,
    read_component,
)
from ...specs.faults import Faults, unknown
from ...specs.lexicons import Lexicons, Readers
from ...specs.names import unit_name
from ...specs.network import UNITS, Unit
from ...specs.text import read_master_spec
from ...specs.weights import WeightFinder
from . import cells, checks
from .resources import BundledFiles, ComponentResources, Finder
from .subgraphs import SubgraphUnit, find_cell_spec

if TYPE_CHECKING:
    from ...protos.tensorflow_pb2 import GraphDef

Widths = dict[str, int | None]  # by layer; None for one with a column per token

_PRODUCER_OF_2017 = 21  # the graph version of TensorFlow 1.0


class _Unknowable(Exception):
    """A size is unknown because of a fault that is recorded already."""


class _Assembler:
    """Builds components in order, and remembers their layers for those that follow."""

    def __init__(self, spec: MasterSpec, weights: WeightFinder) -> None:
        self._order = [component.name for component in spec.component]
        self._weights = weights
        self._layers: dict[str, Widths] = {}
        self._unbuilt: set[str] = set()  # these may have more layers than are known

    def _unit(self, spec: ComponentSpec) -> Unit:
        name = unit_name(spec)
        if name in UNITS:
            attributes = Attributes(spec.network_unit.parameters)
            note_used(UNITS[name])
            unit = UNITS[name](attributes)
            attributes.refuse_unknown()
        elif exported := find_cell_spec(spec, self._weights):
            unit = SubgraphUnit(exported, self._weights)
        else:
            raise ModelError(
                f"{unknown('network unit', name, UNITS)}. Register it with "
                "cellmill.specs.register_unit, or export the model with build_runtime_graph"
            )
        steps = bool(unit.state) or isinstance(unit, SubgraphUnit)
        if steps if is_bulk(spec) else unit.bulk:
            builder = "DynamicComponentBuilder" if steps else "a bulk component_builder"
            raise ModelError(f"{name} needs {builder}")
        return unit

    def _width(self, spec: ComponentSpec, source: str, layer: str, field: str) -> int | None:
        if source not in self._layers:
            if source in self._order:
                raise ModelError(f"{field} {source!r} comes later; it must be an earlier component")
            raise ModelError(unknown(field, source, self._layers))
        if source == spec.name and (is_bulk(spec) or field != "source_component"):
            raise ModelError(f"{field} cannot be the component itself here")
        layers = self._layers[source]
        if layer not in layers:
            if source in self._unbuilt and (source != spec.name or not layers):
                raise _Unknowable
            raise ModelError(unknown(f"source_layer of {source!r}:", layer, layers))
        if layers[layer] is None and not is_bulk(spec):
            raise ModelError(f"only a bulk component can read {layer!r}, whose width varies")
        return layers[layer]

    def _link_widths(self, spec: ComponentSpec, faults: Faults) -> dict[int, int | None]:
        """The width of each link's source layer, where it can be told."""
        widths = {}
        for index, link in enumerate(spec.linked_feature):
            with faults.inside(place_of(link)).catching(), suppress(_Unknowable):
                source = link.source_component
                widths[index] = self._width(spec, source, link.source_layer, "source_component")
            # So that a bad link hides no other fault, the checkpoint stands in for its source.
            matrix = self._weights.shape(f"{spec.name}/linked_embedding_matrix_{index}")
            if matrix and matrix[0] > 1 and link.source_component != spec.name:
                widths.setdefault(index, matrix[0] - 1)
        return widths

    def design(self, spec: ComponentSpec, faults: Faults) -> cells.Design | None:
        """What a component's functions are built from, or None if faults leave too little."""
        unit, attended = None, None
        self._unbuilt.add(spec.name)
        self._layers[spec.name] = {}
        with faults.inside("network_unit").catching():
            unit = self._unit(spec)
            self._layers[spec.name] = {**unit.widths}
            if spec.num_actions > 0 and not isinstance(unit, SubgraphUnit):
                self._layers[spec.name].setdefault("logits", spec.num_actions)
        links = self._link_widths(spec, faults)
        if source := spec.attention_component:
            with faults.catching(), suppress(_Unknowable):
                attended = self._width(spec, source, "layer_0", "attention_component")
        channels: list[Channel] = [*spec.fixed_feature, *spec.linked_feature]
        sized = all(channel.size > 0 and channel.embedding_dim != 0 for channel in channels)
        sized &= all(c.vocabulary_size > 0 or c.embedding_dim < 0 for c in spec.fixed_feature)
        if unit is None or not sized or len(links) < len(spec.linked_feature):
            return None
        return cells.Design(spec, unit, list(links.values()), attended, self._weights, faults)

    def record(self, function: Function) -> Widths:
        widths = (value.shape[1] for value in function.cell.graph.outputs)
        self._unbuilt.discard(function.component)
        layers = self._layers[function.component] = {
            name: width if isinstance(width, int) else None
            for name, width in zip(function.outputs, widths, strict=True)
        }
        return layers


def _borrow_sizes(spec: ComponentSpec, weights: WeightFinder) -> None:
    """Where a fault left a size open, takes the checkpoint's, so that other shapes are checked."""
    for index, channel in enumerate(spec.fixed_feature):
        matrix = weights.shape(f"{spec.name}/fixed_embedding_matrix_{index}")
        if not channel.HasField("vocabulary_size") and matrix:
            channel.vocabulary_size = matrix[0] - 1
    if not spec.HasField("num_actions") and (bias := weights.shape(f"{spec.name}/bias_softmax")):
        spec.num_actions = bias[0]


def _settle_direction(spec: ComponentSpec, weights: WeightFinder, faults: Faults) -> None:
    """Gives char-shift-only its trained direction: DRAGNN of 2017 ignored `left_to_right`."""
    system = spec.transition_system
    if system.registered_name != "char-shift-only" or "left-to-right" in system.parameters:
        return
    if system.parameters.get("left_to_right", "").lower() != "false":
        return
    if weights.graph is None:
        faults.add(
            "the source has no graph to tell whether training read left_to_right: the package of "
            "2017 ignores it. Remove it if that trained the model, or else spell it left-to-right"
        )
    elif 0 < weights.graph.versions.producer <= _PRODUCER_OF_2017:
        faults.warn("it runs from left to right: the package that trained it ignores left_to_right")
        system.parameters["left_to_right"] = "true"


def _functions(component: Component, design: cells.Design) -> dict[str, Function]:
    """A component's functions by name. The last one gives its layers."""
    name, functions = component.spec.name, {}
    exported = isinstance(design.unit, SubgraphUnit)
    for index, features in enumerate(component.fixed):
        if any(feature.bags for feature in features):
            if exported:
                place = place_of(component.spec.fixed_feature[index])
                raise ModelError(f"an exported cell takes one id per feature, but {place} has sets")
            functions[f"{name}/bags/{index}"] = cells.bag_function(design, index)
    if component.sweeps and not exported:
        return functions | {f"{name}/sequence": cells.sequence_function(design, component.fixed)}
    return functions | {f"{name}/step": cells.step_function(design, component.fixed)}


def _check_choices(component: Component, layers: Widths) -> None:
    layer = choosing_layer(list(layers))
    wanted = component.system.num_actions if component.system else None
    if component.decides and wanted is not None and layers[layer] != wanted:
        raise ModelError(
            f"its layer {layer!r} of width {layers[layer] or 'one per token'} cannot choose "
            f"among the {wanted} actions of the transition system"
        )


def _check_size(spec: MasterSpec, path: Path) -> None:
    if not 0 < len(spec.component) <= checks.MAX_COMPONENTS:
        raise ModelError(
            f"{path}: has {len(spec.component)} components; it needs 1 to {checks.MAX_COMPONENTS}"
        )
    if any(
        len(c.fixed_feature) + len(c.linked_feature) > checks.MAX_CHANNELS for c in spec.component
    ):
        raise ModelError(
            f"{path}: a component has over the limit of {checks.MAX_CHANNELS} channels"
        )


def _model(functions: dict[str, Function], weights: WeightFinder, faults: Faults) -> ImportedModel:
    read = (name for function in functions.values() for name in function.cell.variables)
    variables = {name: weights.used[name] for name in read}
    return ImportedModel(functions, variables, warnings=list(faults.warnings))


def load_dragnn(
    spec_path: Path, variables: TensorTypes, graph: GraphDef | None, allowed_dirs: Sequence[Path]
) -> tuple[MasterSpec, ImportedModel]:
    """The completed spec, with its resources' paths in a bundle, and the model's functions."""
    spec, weights, faults = read_master_spec(spec_path), WeightFinder(variables, graph), Faults()
    _check_size(spec, spec_path)
    checks.check_names("component", (each.name for each in spec.component), faults)
    finder, bundled, readers = Finder(spec_path, allowed_dirs), BundledFiles(), Readers()
    assembler, functions = _Assembler(spec, weights), {}
    for each in spec.component:
        here = faults.inside(f"component {each.name!r}")
        checks.check_outline(each, here)
        _settle_direction(each, weights, here)
        resources = ComponentResources(each, finder)
        component = read_component(each, Lexicons(resources.locate, readers), here)
        resources.move_into(bundled, here)
        checks.complete(component, here)
        _borrow_sizes(each, weights)
        if design := assembler.design(each, here):
            with here.inside("network_unit").catching():
                built = _functions(component, design)
                _check_choices(component, assembler.record([*built.values()][-1]))
                functions.update(built)
        elif not faults.errors:
            here.add("a channel has no size or no vocabulary")
    faults.raise_any(f"{spec_path}: the model has faults:")
    model = _model(functions, weights, faults)
    model.resources = bundled.files
    return spec, model


def load_step_cells(
    spec: MasterSpec, variables: TensorTypes, graph: GraphDef | None, names: Collection[str]
) -> ImportedModel:
    """One step of each named component, with Google's inputs. The spec must have its sizes."""
    weights, faults, functions = WeightFinder(variables, graph), Faults(), {}
    assembler = _Assembler(spec, weights)
    for each in spec.component:
        # The other components are built only for the widths of their layers.
        here = (faults if each.name in names else Faults()).inside(f"component {each.name!r}")
        if design := assembler.design(each, here):
            with here.inside("network_unit").catching():
                if is_bulk(each):
                    assembler.record(
                        cells.sequence_function(design, [()] * len(each.fixed_feature))
                    )
                else:
                    functions[each.name] = cells.exported_step_function(design)
                    assembler.record(functions[each.name])
        if each.name not in functions and not here.errors:
            here.add("one step cannot be built: it is a bulk component, or a size is missing")
    faults.raise_any("the model has faults:")
    return _model({name: functions[name] for name in functions if name in names}, weights, faults)
