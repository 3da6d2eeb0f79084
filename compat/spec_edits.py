"""What upstream's Myelin and XLA steps do to the MasterSpec."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from ..base.errors import ConfigError, listed
from ..protos.dragnn_pb2 import MasterSpec
from ..specs.faults import Faults, unknown
from ..specs.names import component_type, unit_name
from ..specs.transformers.compilation import mark_compiled


@dataclass(frozen=True)
class Step:
    """A compiler, and how a MasterSpec refers to the file that it writes for a component."""

    name: Literal["myelin", "xla"]
    suffix: str
    resource: str
    file_format: str
    record_format: str


MYELIN = Step("myelin", ".flow", "myelin-flow", "model", "sling.myelin.Flow")
XLA = Step("xla", ".mlir", "stablehlo", "text", "mlir.stablehlo")


def check_lists(spec: MasterSpec, lists: Mapping[Step, Collection[str]], faults: Faults) -> None:
    """Raises ConfigError for what is wrong with the lists, and records the spec's own faults."""
    names = Counter(component.name for component in spec.component)
    problems = [
        f"--{step.name}_components: {unknown('component', name, names)}"
        for step, chosen in lists.items()
        for name in chosen
        if name not in names
    ]
    problems += [
        f"{name!r} is in both lists, and a component can have only one compiler"
        for name in lists[MYELIN]
        if name in lists[XLA]
    ]
    if problems:
        raise ConfigError(listed("cannot compile the listed components:", problems))
    if not names:
        faults.add("it has no component")
    for component in spec.component:
        own = faults.inside(f"component {component.name!r}")
        if names[component.name] > 1:
            own.add("two components have this name")
        for step in (step for step in lists if component.name in lists[step]):
            if any(resource.name == step.resource for resource in component.resource):
                own.add(f"it already has a resource {step.resource!r}")
            if component_type(component) != "DynamicComponent":
                own.add(
                    f"upstream compiles only DynamicComponent, not {component_type(component)!r}"
                )
            if unit_name(component) == "LayerNormBasicLSTMNetwork":
                own.add(
                    "upstream cannot compile a LayerNormBasicLSTMNetwork, which hides its state"
                )


def with_cells(spec: MasterSpec, step: Step, paths: Mapping[str, str]) -> MasterSpec:
    """A copy in which each component of `paths` is compiled, and refers to its file there."""
    result = MasterSpec()
    result.CopyFrom(spec)
    for component in result.component:
        if component.name in paths:
            mark_compiled(component, step.name)
            component.resource.add(name=step.resource).part.add(
                file_pattern=paths[component.name],
                file_format=step.file_format,
                record_format=step.record_format,
            )
    return result
