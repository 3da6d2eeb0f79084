"""The output folder of `dragnn-converter`: what it may hold, and how it is replaced."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from ..base.atomic import writing_folder
from ..base.errors import ConfigError, FormatError, listed
from ..formats.variables.store import DATA_FILE, SPEC_FILE
from ..specs.text import read_master_spec

MASTER_SPEC = "MasterSpec"
STEP_SPEC = "master-spec"
_SHOWN_FILES = 5
# How the files of a component end, in each folder. Google's converter writes `-frozen`.
_ENDINGS = {"myelin": (".flow",), "xla": (".mlir", ".jaxexport", ".cell-spec", "-frozen")}


def file_stem(component: str) -> str:
    """A name that stays in its folder. Letters, digits and `_.-` stand for themselves."""
    return quote(component, safe="")


def _unrelated(folder: Path) -> list[str]:
    """What is in the folder that no conversion wrote."""
    components: list[str] = []
    with suppress(FormatError):
        components = [each.name for each in read_master_spec(folder / MASTER_SPEC).component]
    files = {MASTER_SPEC, SPEC_FILE, DATA_FILE}
    entries = []
    for path in folder.iterdir():
        is_step = path.name in _ENDINGS and path.is_dir() and not path.is_symlink()
        entries += list(path.iterdir()) if is_step else [path]
    for step, endings in _ENDINGS.items():
        files.add(f"{step}/{STEP_SPEC}")
        files.update(f"{step}/{file_stem(name)}{end}" for name in components for end in endings)
    names = {path.relative_to(folder).as_posix(): path for path in entries}
    return sorted(name for name, path in names.items() if name not in files or path.is_dir())


def check_output(folder: Path, inputs: Sequence[Path]) -> None:
    """Refuses a folder whose replacement would lose anything but an earlier conversion."""
    for path in inputs:
        places = (path.resolve(), Path(os.path.normpath(path.parent.resolve() / path.name)))
        if any(place.is_relative_to(folder.resolve()) for place in places):
            raise ConfigError(
                f"--output_dir {folder} holds the input {path}, and would be replaced; "
                "give another folder"
            )
    if not folder.exists():
        return
    if not folder.is_dir():
        raise ConfigError(f"--output_dir {folder} is a file; give a folder")
    if names := _unrelated(folder):
        heading = (
            f"--output_dir {folder} would be replaced, but holds files that no conversion wrote. "
            "Move them, or give another folder:"
        )
        raise ConfigError(listed(heading, names, _SHOWN_FILES))


@contextmanager
def replacing(folder: Path, inputs: Sequence[Path]) -> Iterator[Path]:
    """Gives an empty folder, which takes the place of `folder` if the block ends well."""
    with writing_folder(folder.resolve(), ".dragnn-converter-") as new:
        yield new
        check_output(folder, inputs)  # files may have come since the start
