"""The `source` section of a config, as the front ends get it. Paths are local and absolute."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

CaseRanks = tuple[tuple[str, str, int], ...]  # (signature or "" for any, input, rank)


@dataclass(frozen=True)
class TextOptions:
    """How the signature `text` is made. None leaves a choice to the model's own files."""

    tokenizer: Path | None = None
    max_length: int | None = None
    pooling: Literal["mean", "cls", "last", "none"] | None = None
    normalize: bool | None = None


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
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # names, by wide input
    text: TextOptions | Literal["none"] | None = None  # None: added if there is a tokenizer

    def settings(self) -> dict[str, Any]:
        """What shapes the program, but for places. Keys hold this, and the files' contents."""
        left_out = ("model", "checkpoint", "master_spec", "resource_dirs", "columns")
        settings = {key: value for key, value in asdict(self).items() if key not in left_out}
        if isinstance(self.text, TextOptions):
            del settings["text"]["tokenizer"]
        return settings

    def given(self) -> list[str]:
        """The keys that do not have their defaults."""
        defaults = vars(SourceOptions())
        return [key for key, value in vars(self).items() if value and value != defaults[key]]
