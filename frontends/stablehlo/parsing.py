"""Parses a StableHLO artifact with jaxlib, in another process.

Parsing starts no threads, so it would not spoil a fork. But the parser is native code, and damaged
bytes can crash it. The artifact and its constants travel as files, since a pipe would copy them.
"""

from __future__ import annotations

import mmap
import pickle
import signal
import tempfile
from pathlib import Path

from ...base.errors import FormatError
from ...base.isolation import ProcessDied, call_isolated, cause_of_death
from .module import Module

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_ALIGNMENT = 64


def _parse_here(folder: Path) -> tuple[bytes, list[slice]]:
    """The module as a pickle, and where each of its arrays lies in the file `constants`."""
    from .mlir import read_module

    module, spans = read_module((folder / "artifact").read_bytes()), []
    with (folder / "constants").open("wb") as file:

        def store(buffer: pickle.PickleBuffer) -> None:
            start = file.tell()
            spans.append(slice(start, start + file.write(buffer.raw())))
            file.write(bytes(-file.tell() % _ALIGNMENT))

        pickled = pickle.dumps(module, 5, buffer_callback=store)
        file.write(b"\0")  # an empty file cannot be mapped
    return pickled, spans


def parse(artifact: bytes) -> Module:
    with tempfile.TemporaryDirectory(prefix="cellmill-") as name:
        folder = Path(name)
        (folder / "artifact").write_bytes(artifact)
        try:
            pickled, spans = call_isolated(_parse_here, folder)
        except ProcessDied as error:
            if any(cause_of_death(-number) in str(error) for number in _CRASHES):
                raise FormatError(
                    "its StableHLO module is damaged: it crashed the parser"
                ) from error
            raise
        with (folder / "constants").open("rb") as file:
            constants = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    module: Module = pickle.loads(pickled, buffers=[constants[span] for span in spans])
    return module
