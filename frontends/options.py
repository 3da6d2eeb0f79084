"""The `source` section of a config, as the front ends get it. Paths are local and absolute."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

CaseRanks = tuple[tuple[str, str, int], ...]  # (signature or "" for any, input, rank)


@dataclass(frozen=True)
class SourceOptions:
    """One concrete model: a single export or checkpoint, never a folder of them."""

    model: Path | None = None  # a file or folder of any kind that a front end reads
    checkpoint: Path | None = None
    master_spec: Path | None = None
    signatures: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None
    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    random: Literal["refuse", "allow"] = "refuse"
    shapes: Mapping[str, tuple[int | None, ...]] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)  # the model's name: the checkpoint's
    accept_stale_constants: bool = False
    resource_dirs: tuple[Path, ...] = ()  # places outside the model that files may come from
    plugins: tuple[str, ...] = ()  # modules that register ops or network units
    case_ranks: CaseRanks = ()  # of `verify.cases`, for inputs that declare no rank

    def settings(self) -> dict[str, Any]:
        """The options that name no place. Keys hold these, and the contents of the files."""
        places = ("model", "checkpoint", "master_spec", "resource_dirs")
        return {key: value for key, value in asdict(self).items() if key not in places}
