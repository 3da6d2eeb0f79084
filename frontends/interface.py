"""What a front end is: a subclass of `Source` that reads one kind of model. `table.py` lists them.

Every run imports these classes, also one that finds nothing to do, so they import their parsers
only inside their methods.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from ..base.errors import ConfigError, ModelError, listed, printable
from ..base.plugins import resolve
from ..formats.recognise import saved_model_file
from .options import SourceOptions
from .text.files import ROLE as TEXT
from .text.files import text_files

if TYPE_CHECKING:
    from ..bundle.contents import Contents
    from ..bundle.planning import ProgramWriter
    from ..bundle.reader import Bundle
    from ..graph.dtypes import Array
    from ..graph.model import ImportedModel, Variable
    from ..protos.dragnn_pb2 import MasterSpec

DEFAULT_SIGNATURE = "serving_default"
_COMMON_KEYS = ("model", "random", "resource_dirs", "plugins", "case_ranks")
# What every model that takes tensors may be given.
TENSOR_KEYS = ("signatures", "shapes", "aliases", "columns", "text")


@dataclass
class Loaded:
    """A source in cellmill's own terms."""

    model: ImportedModel
    spec: MasterSpec | None = None  # default: a component for each function
    facts: dict[str, Any] = field(default_factory=dict)  # JSON for the manifest's `source`
    # What it uses whose meaning in the release that saved it is not known. Unless this is empty,
    # the model is published only after a comparison with that release or with the user's cases.
    needs_comparison: list[str] = field(default_factory=list)


class WeightReader(Protocol):
    def iter_chunks(self, key: str, /) -> Iterator[Array]:
        """The elements of the variable with this key, in row-major order and in flat pieces."""


class Oracle(NamedTuple):
    """The framework that made a kind of source, with which verification compares the bundle.

    The script runs in a Python that may lack cellmill, and defines two functions.
    `warm_up(release)` imports the framework, while the other stages run. `open_model(settings)`
    gives the framework's name and version, such as "Keras 3.15.1", and a function from a
    signature's name and its inputs to its outputs, both by the bundle's names.
    """

    title: str
    script: Path
    packages: tuple[str, ...]  # installed under any of these names


class NoOracleError(ConfigError):
    """Why the framework must not be given this source. The text follows its name and a comma."""


class Source(ABC):
    """One model on this machine. Making one finds its files, and reads no weights."""

    kind: ClassVar[str]  # in the manifest
    title: ClassVar[str]  # how a message asks for such a model
    suffixes: ClassVar[tuple[str, ...]] = ()  # of files that are such models
    markers: ClassVar[tuple[str, ...]] = ()  # a folder that holds one of these is itself a model
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "protobuf")  # their versions are in keys
    takes: ClassVar[tuple[str, ...]]  # the keys of `source` that it reads, besides the common ones
    oracle: ClassVar[Oracle | None] = None

    def __init__(self, options: SourceOptions) -> None:
        for key in options.given():
            if key not in (*_COMMON_KEYS, *self.takes):
                place = options.model or options.checkpoint
                raise ConfigError(f"source.{key} does not apply to {self.title}: {place}")
        self.options = options
        # Every file that a stage reads, as `role/name`. A name holds no place on this machine.
        # The convert stage reads only those whose role is `weights`.
        self.files: dict[str, Path] = text_files(options) if "text" in self.takes else {}
        self.warmup: Path | None = None  # TensorFlow Serving's warm-up requests
        self.assets: Path | None = None  # a folder that enters the bundle whole
        self.checkpoint: Path | None = None  # the one that the weights come from, if any does

    @classmethod
    @abstractmethod
    def recognises(cls, options: SourceOptions) -> bool:
        """Whether the source is of this kind, finished or not."""

    @classmethod
    def missing_part(cls, path: Path, *, needs_weights: bool) -> str | None:
        """What an export that is still being written lacks, judging by its files' names."""
        return None

    @classmethod
    def check_complete(cls, path: Path) -> None:
        """Raises `FormatError` if one of the model's files is only partly there."""
        return None

    @classmethod
    @abstractmethod
    def describe(cls, path: Path, shown_as: str) -> tuple[dict[str, Any], list[str]]:
        """What `cellmill inspect` says of the files, as JSON and as lines of text."""

    @abstractmethod
    def load(self) -> Loaded: ...

    def plan(self, loaded: Loaded) -> ProgramWriter:
        """The model's functions cut into cells, and the signature `text` if it has a tokenizer."""
        from ..bundle.planning import ProgramWriter

        program = ProgramWriter(loaded.model)
        if self.files_in(TEXT):
            from .text.signature import add_text

            add_text(program, self)
        return program

    def bind_weights(self, loaded: Loaded, used: dict[str, Variable]) -> dict[str, Variable]:
        """The variables that the program uses, with their keys in `open_weights`."""
        return used

    def open_weights(self) -> WeightReader | None:
        """None if every variable carries its value."""
        return None

    def release(self) -> str | None:
        """The version of the oracle that saved it, if other versions may read it otherwise."""
        return None

    def oracle_settings(self, bundle: Bundle, scratch: Path) -> Any:
        """What the oracle's `open_model` gets, in built-in types. Files may go in `scratch`."""
        raise NotImplementedError

    @classmethod
    def contents(cls, options: SourceOptions) -> Contents:
        """The program and the weights, for `cellmill diff`."""
        from ..bundle.contents import model_contents

        source = cls(options)
        loaded = source.load()
        program = source.plan(loaded)
        variables, reader = source.bind_weights(loaded, program.reached), source.open_weights()
        chunks = None if reader is None else reader.iter_chunks
        return model_contents(cls.kind, program, variables, chunks, loaded.model.resources)

    def files_in(self, *roles: str) -> dict[str, Path]:
        return {name: path for name, path in self.files.items() if name.split("/")[0] in roles}

    def refuse_other_signatures(self) -> None:
        """For a kind that has only the default signature: raises if the config lists another."""
        known = [DEFAULT_SIGNATURE, *([TEXT] if self.files_in(TEXT) else [])]
        if others := [name for name in self.options.signatures or () if name not in known]:
            problem = f"signatures: {self.title} has only {known}, not {others}"
            raise ConfigError(printable(problem))

    def confine(self) -> None:
        """Raises if a link leads out of the places that the config names."""
        options = self.options
        named = [path for path in (options.model, options.checkpoint, options.master_spec) if path]
        # A path in the config is a place that it names, even if it is a link.
        places = [folder_of(p) for path in named for p in (path, path.resolve())]
        places = [place.resolve() for place in (*places, *options.resource_dirs)]
        outside = [
            f"{path} leads to {path.resolve()}"
            for name, path in self.files.items()
            if not name.startswith(f"{TEXT}/")  # those are only parsed, and may be one folder up
            and not any(path.resolve().is_relative_to(place) for place in places)
        ]
        if outside:
            heading = (
                "the model uses files outside its own folders. If that is intended, list their "
                "folder in source.resource_dirs:"
            )
            raise ModelError(listed(heading, outside))


class FileSource(Source):
    """A model with one function, in one file that is known by its suffix or its first bytes."""

    role: ClassVar[str]  # of that file in `files`

    def __init__(self, options: SourceOptions) -> None:
        super().__init__(options)
        assert options.model is not None
        self.path = self.files[f"{self.role}/file"] = options.model
        self.confine()

    @classmethod
    def recognises(cls, options: SourceOptions) -> bool:
        path = options.model
        if path is None or not os.path.isfile(path) or saved_model_file(path):
            return False
        return path.suffix.lower() in cls.suffixes or cls.begins_as_one(path)

    @classmethod
    @abstractmethod
    def begins_as_one(cls, path: Path) -> bool:
        """Whether a file's first bytes are those of such a model."""


def folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def import_plugins(names: Sequence[str]) -> None:
    """Imports the modules that register a user's ops, host functions and network units."""
    for name in names:
        resolve(name, "cellmill.plugins")
