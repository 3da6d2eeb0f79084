"""The frozen options of the stages. Paths are local and absolute."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from ..backends.interface import CompileOptions, Compiler, Own
from ..base.names import natural_order
from ..frontends.options import SourceOptions


@dataclass(frozen=True)
class PluginUse:
    """A user's code, by import path or entry point, with its options as JSON values."""

    use: str
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TransformOptions:
    transformers: tuple[PluginUse, ...] = ()


class Examples(NamedTuple):
    """A file of real inputs, such as the gate's data."""

    signature: str | None
    path: Path
    label: str | None


@dataclass(frozen=True)
class VerifyOptions:
    cases: tuple[Path, ...] = ()
    rtol: float = 1e-4
    atol: float = 1e-4
    # A Python that has the source's framework. `auto` is this one, if it has.
    tensorflow: Path | Literal["auto"] | None = "auto"
    examples: tuple[Examples, ...] = ()
    is_quantized: bool = False  # then the cases' results are those of another model

    @property
    def cases_have_results(self) -> bool:
        return bool(self.cases) and not self.is_quantized

    @property
    def cases_in_order(self) -> list[Path]:
        """The order in which they run, which matters to a model with state."""
        return sorted(self.cases, key=lambda path: natural_order(str(path)))


@dataclass(frozen=True)
class QuantizeOptions:
    data: tuple[Examples, ...]
    max_error: float = 0.02
    min_agreement: float = 0.98


@dataclass(frozen=True)
class MetricOptions:
    """One score on labelled data. Where lower is better, `floor` is the most that is allowed."""

    name: str  # a built-in metric, or a user's function
    data: Path
    floor: float | None = None
    margin: float | None = None  # how much worse than the current version it may be
    signature: str | None = None
    output: str | None = None
    waive: bool = False
    label: str | None = None  # the column, or the array, that holds the labels
    threshold: float | None = None  # of accuracy
    k: int | None = None  # of recall_at_k
    classes: tuple[str, ...] | None = None  # the labels' names, in the order of the scores

    @property
    def title(self) -> str:
        """What is measured, with all that tells two scores on one file apart."""
        details = [self.signature, self.output, self.label]
        details += [f"k={self.k}"] if self.k else []
        details += [f"threshold={self.threshold:g}"] if self.threshold is not None else []
        return f"{self.name}({', '.join(filter(None, details))})" if any(details) else self.name


@dataclass(frozen=True)
class GateOptions:
    waive: tuple[str, ...] = ()  # of finite_weights, signatures, or a custom check's `use`
    metrics: tuple[MetricOptions, ...] = ()
    checks: tuple[PluginUse, ...] = ()


@dataclass(frozen=True)
class Options:
    """All that the config tells the stages."""

    source: SourceOptions
    compilers: Mapping[str, CompileOptions]  # by back end
    transform: TransformOptions = TransformOptions()
    verify: VerifyOptions = VerifyOptions()
    quantize: QuantizeOptions | None = None

    @property
    def model_stage(self) -> str:
        """The stage whose cells and variables go into the bundle."""
        return "quantize" if self.quantize else "load"

    def of(self, compiler: Compiler[Own]) -> Own:
        return cast(Own, self.compilers[compiler.name])
