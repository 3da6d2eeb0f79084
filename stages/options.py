"""The frozen options of the stages. Paths are local and absolute."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..backends.myelin.abi import WeightType
from ..frontends.options import SourceOptions

Components = Literal["all"] | tuple[str, ...]


@dataclass(frozen=True)
class MyelinOptions:
    components: Components = "all"
    weights: WeightType = "float32"
    targets: tuple[str, ...] = ()  # empty: the highest named level that this machine runs


@dataclass(frozen=True)
class XlaOptions:
    components: Components = "all"
    model_name: str = ""
    platforms: tuple[str, ...] = ("cpu",)


@dataclass(frozen=True)
class PluginUse:
    """A user's code, by import path or entry point, with its options as JSON values."""

    use: str
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TransformOptions:
    transformers: tuple[PluginUse, ...] = ()


@dataclass(frozen=True)
class VerifyOptions:
    cases: tuple[Path, ...] = ()
    rtol: float = 1e-4
    atol: float = 1e-4
    tensorflow: Path | None = None  # a Python that has TensorFlow


@dataclass(frozen=True)
class MetricOptions:
    """One score on labelled data. For `mean_error`, `floor` is the most that is allowed."""

    name: str  # tag_accuracy, uas, las, accuracy, mean_error, or a user's function
    data: Path
    floor: float | None = None
    margin: float | None = None  # how much worse than the current version it may be
    signature: str | None = None
    output: str | None = None
    waive: bool = False


@dataclass(frozen=True)
class GateOptions:
    waive: tuple[str, ...] = ()  # of finite_weights, signatures, or a custom check's `use`
    metrics: tuple[MetricOptions, ...] = ()
    checks: tuple[PluginUse, ...] = ()


@dataclass(frozen=True)
class Options:
    source: SourceOptions
    myelin: MyelinOptions = MyelinOptions()
    xla: XlaOptions = XlaOptions()
    transform: TransformOptions = TransformOptions()
    verify: VerifyOptions = VerifyOptions()
