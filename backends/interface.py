"""What a back end is: a way to make a cell callable. `table.py` lists them.

A back end is a folder with a subclass of `Backend`, or of `Compiler` if it stores code in the
bundle. That class is imported by every run and every `load`, so it imports the rest of its folder
only inside its methods.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

from ..base.errors import ModelError

if TYPE_CHECKING:  # a run that finds nothing to do imports no NumPy
    from ..bundle.artifacts import Artifact, PackedWeight
    from ..bundle.manifest import Manifest
    from ..graph.dtypes import Array
    from ..graph.ir import Cell

# A raw variable or a packed weight, by name: read-only, contiguous and aligned to 64 bytes.
Variables = Callable[[str], "Array"]
Sizes = Mapping[str, int]
Components = Literal["all"] | tuple[str, ...]


class CannotCompile(ModelError):
    """The cell is valid, but this back end does not take it."""


class CannotLoad(ModelError):
    """The artifact is intact, but not for this processor, system or library version."""


class Buffers(Protocol):
    """Preallocated inputs and outputs for fixed sizes. One thread uses it at a time."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]

    def compute(self) -> None:
        """Overwrites the outputs and leaves the inputs. A failed `check` raises InputError."""


class Executable(Protocol):
    """A cell ready to run. It is safe to share among threads.

    Callers give arrays of the cell's dtypes and shapes, in any memory order, and a value for each
    of `Cell.symbols`. They have checked the cell's constraints.
    """

    @property
    def target(self) -> str:
        """The processor level or platform that it runs on."""

    def run(self, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        """The outputs, in arrays that the caller owns."""

    def bind(self, sizes: Sizes) -> Buffers: ...


class StoredCell(NamedTuple):
    """What a back end may load a cell from. The functions read their files when called."""

    cell: Callable[[], Cell]
    artifact: Callable[[], Artifact]
    folder: Path  # where the artifact's files are
    variables: Variables


class LoadOptions(NamedTuple):
    threads: int = 1
    compile: bool = True  # whether the back end may compile what the bundle lacks
    target: str | None = None  # default: the best of the stored ones that runs here


@dataclass(frozen=True)
class CompileOptions:
    """A compiler's section of the config. Each compiler adds its own fields."""

    components: Components = "all"


Own = TypeVar("Own", bound=CompileOptions)


class Backend(ABC):
    name: ClassVar[str]  # also that of its stage, its config section and its folder in a bundle
    # What it can do. Callers ask these, and never which back end it is.
    is_native: ClassVar[bool] = False  # its instances compute in place, which beats `run`
    has_steady_time: ClassVar[bool] = False  # no compiling or Python, so equal work takes as long
    can_cancel: ClassVar[bool] = True  # its loops obey a `cancellation.Cancellation`
    compiles_each_shape: ClassVar[bool] = False  # the first call at each size is slow
    needs_own_process: ClassVar[bool] = False  # a process that has used it cannot fork safely

    @abstractmethod
    def load(self, stored: StoredCell, options: LoadOptions) -> Executable:
        """Raises `CannotLoad` if this machine cannot run the stored files."""


class Compiler(Backend, Generic[Own]):
    """A back end with a stage of its own, which compiles cells ahead of time."""

    options: type[Own]
    libraries: ClassVar[tuple[str, ...]] = ()  # the packages whose versions shape its output

    @abstractmethod
    def compile(self, cell: Cell, folder: Path, name: str, options: Own) -> Artifact:
        """Writes files whose names begin with `name`, or raises `CannotCompile`.

        The same cell and `settings` give the same bytes. A cell never has a host node.
        """

    @abstractmethod
    def targets(self, options: Own) -> list[str]:
        """The processors or platforms that it compiles for."""

    @abstractmethod
    def runs_here(self, target: str) -> bool: ...

    @abstractmethod
    def options_for_here(self, manifest: Manifest) -> Own:
        """The options that compile a bundle's cells again, for this machine."""

    def warm_up(self) -> None:
        """Imports its slow libraries. One that `needs_own_process` does so beside other work."""

    def precompile(self, cell: Cell, artifact: Artifact, folder: Path, sizes: Sizes) -> None:
        """For one that `compiles_each_shape`: does that before there are weights.

        The next `load` of the same artifact in this process takes over the result.
        """

    def settings(self, options: Own) -> dict[str, Any]:
        """The options that shape the compiled files, as JSON for the stage's key."""
        return {"targets": self.targets(options)}

    def evaluate(self, packed: PackedWeight, variables: Variables) -> Iterator[Array]:
        """The elements of a packed weight of one of its artifacts, in flat pieces."""
        raise NotImplementedError(f"{self.name} packs no weights")
