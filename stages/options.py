"""The frozen options of the stages. Paths are local and absolute."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from ..backends.interface import CompileOptions, Compiler, Own
from ..frontends.options import SourceOptions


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
    """All that the config tells the stages."""

    source: SourceOptions
    compilers: Mapping[str, CompileOptions]  # by back end
    transform: TransformOptions = TransformOptions()
    verify: VerifyOptions = VerifyOptions()

    def of(self, compiler: Compiler[Own]) -> Own:
        return cast(Own, self.compilers[compiler.name])
