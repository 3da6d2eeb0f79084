"""A loaded model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..base.errors import ConfigError, FormatError, InputError
from ..base.locks import fork_safe_lock
from ..bundle.manifest import Manifest, version_of
from ..bundle.reader import Bundle
from ..formats.bundles import entrance, version_folder
from ..graph.dtypes import Array
from .callers import AssignedVariables, Caller
from .executables import open_runners
from .instance import Instance
from .signature import Signature, chosen_signature, default_signature, signature_of

if TYPE_CHECKING:
    from ..specs.sentences import Token
    from .dragnn.annotator import Annotator


class Version:
    """All that one version needs to run, so that it works on after its files are pruned."""

    def __init__(self, bundle: Bundle, backend: str | None, compile: bool, threads: int) -> None:
        self.bundle = bundle
        self.runners = open_runners(bundle, backend, compile=compile, threads=threads)
        self.state = AssignedVariables(bundle.variable)
        self.annotator: Annotator | None = None
        self.default = default_signature(self.runners)
        if bundle.manifest.takes_sentences:
            from .dragnn import annotator

            self.annotator = annotator.Annotator(bundle.master_spec, bundle.folder, self.runners)
        self.callers: dict[str | None, Caller] = {
            name: Caller(name, runner, self.state) for name, runner in self.runners.items()
        }
        if self.default is not None:
            self.callers[None] = self.callers[self.default]

    def resolve(self, signature: str | None) -> str:
        """The signature that a caller means."""
        if signature is None and self.default is None and self.annotator is not None:
            raise InputError("this is a DRAGNN model: use annotate")
        return chosen_signature(self.bundle.functions, signature)


def locate(location: str) -> Path:
    """The local folder of the version that a path or URL means now."""
    if "://" not in location:
        return version_folder(Path(location).expanduser())
    from .remote import fetch

    return fetch(location)


def open_version(location: str | Path, backend: str | None = None) -> Version:
    return Version(Bundle(locate(str(location))), backend, True, 1)


class Model:
    """A bundle ready to run; `load` makes one. Threads may share it.

    It pickles as its location and version, so another process loads the same bundle for itself,
    with the saved state.
    """

    def __init__(
        self,
        location: str,
        backend: str | None,
        compile: bool,
        threads: int,
        start: str | None = None,
    ) -> None:
        self._location = location
        self._options = (backend, compile, threads)
        self._reloading = fork_safe_lock()
        self._live = Version(Bundle(locate(start or location)), *self._options)

    def __reduce__(self) -> tuple[Any, ...]:
        bundle = self._live.bundle
        checksum = bundle.manifest.to_json()["checksum"]
        return _unpickle, (self._location, bundle.version, checksum, self._options)

    @property
    def version(self) -> int | None:
        """The number that the bundle was published under."""
        return self._live.bundle.version

    @property
    def backend(self) -> str:
        """The back end in use. If the components differ, their back ends joined by `+`."""
        return "+".join(sorted({runner.backend for runner in self._live.runners.values()}))

    @property
    def signatures(self) -> dict[str, Signature]:
        return {name: signature_of(runner.plan) for name, runner in self._live.runners.items()}

    def run(
        self,
        inputs: Mapping[str, Any] | Any,
        signature: str | None = None,
        columns: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    ) -> dict[str, Array]:
        """Calls a signature: by default `serving_default`, or the only one.

        `inputs` is a dict of arrays by name, or a DataFrame whose columns match the inputs.
        `columns` names those of an input, in order, or those of several inputs in a dict.
        """
        live = self._live
        if type(inputs) is not dict and hasattr(inputs, "columns"):
            from .tables.scoring import score_frame

            return score_frame(live, signature, inputs, columns)
        if columns is not None:
            raise InputError("columns is for a DataFrame, and these inputs are none")
        try:
            caller = live.callers[signature]
        except KeyError:
            caller = live.callers[live.resolve(signature)]
        return caller.run(inputs)

    def instance(
        self, signature: str | None = None, shapes: Mapping[str, Sequence[int]] | None = None
    ) -> Instance:
        """Preallocated buffers for inputs of these shapes. A size left open is 1."""
        live = self._live
        name = live.resolve(signature)
        return Instance(name, live.runners[name], shapes or {}, live.bundle.variable)

    def annotate(self, sentences: Iterable[Sequence[str | Token] | str]) -> list[list[Token]]:
        """Runs a DRAGNN model on lists of words. Tokens have `word`, `tag`, `head` and `label`."""
        annotator = self._live.annotator
        if annotator is None:
            raise InputError("only a DRAGNN model annotates text: use run for this one")
        return annotator.annotate(sentences)

    def reset(self) -> None:
        """Puts the state that `run` carries back to the values that the model was saved with."""
        self._live.state.reset()

    def reload(self) -> bool:
        """Moves to the output folder's current version, and says whether that is another one.

        Calls under way, and instances, stay on the version that they began with. The new version
        starts from its own saved state. If it cannot be loaded, the old one stays in use.
        """
        with self._reloading:
            folder, old = locate(self._location), self._live.bundle
            if (version_of(folder), Manifest.read(folder)) == (old.version, old.manifest):
                return False
            self._live = Version(Bundle(folder), *self._options)
            return True

    def __repr__(self) -> str:
        return f"<Model {self._location!r}, version {self.version}, on {self.backend}>"


def _unpickle(location: str, version: int | None, checksum: str, options: Any) -> Model:
    """The version that was pickled, though the output may have a newer current one by now."""
    from .places import place_of

    found: Any = entrance(place_of(location))
    start = f"{location.rstrip('/')}/versions/{version}" if found and found.current else None
    backend, compile, threads = options
    model = Model(location, backend, compile, threads, start)
    if live_version(model).bundle.manifest.to_json()["checksum"] != checksum:
        raise FormatError(f"{location}: no longer holds the model that was pickled")
    return model


def live_version(model: Model) -> Version:
    return model._live


def load(
    path: str | os.PathLike[str], backend: str | None = None, compile: bool = True, threads: int = 1
) -> Model:
    """Opens a bundle, or an output folder's current version, after checking every checksum.

    `backend` is `myelin`, `xla` or `reference`; by default, the first that each component has.
    Where the stored code cannot run on this machine, it is compiled again with a warning, or
    refused if `compile` is false. `threads` splits large native work. `path` may be an fsspec URL.
    """
    if not isinstance(threads, int) or threads < 1:
        raise ConfigError(f"threads must be a whole number, 1 or more, not {threads!r}")
    location = os.fspath(path)
    if "://" not in location:
        location = str(Path(location).expanduser().absolute())
    return Model(location, backend.lower() if backend else None, compile, threads)
