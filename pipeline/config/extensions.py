"""Users' stages, transformers and gate checks: their options checked, their code in the keys."""

from __future__ import annotations

import dataclasses
import inspect
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from ...base.digests import remembered_digest
from ...base.errors import ConfigError
from ...base.files import files_under
from ...base.plugins import resolve
from ...stages.options import PluginUse
from .fields import local_path, nearest
from .keys import PluginConfig
from .reader import KeyPath, explain

Problems = list[tuple[KeyPath, str]]

_log = logging.getLogger("cellmill")
_imported: dict[Path, tuple[object, str]] = {}  # each plug-in's file: its module's spec, its digest


@dataclass(frozen=True)
class Plugin:
    """A user's code as a config names it, with all that goes into a key."""

    use: PluginUse
    code: dict[str, str]
    files: dict[str, Path]  # what its `Path` options name


def code_of(plugin: Any) -> dict[str, str]:
    """The digest of a plug-in's module, and its `version`, which stands for all that it imports."""
    module = inspect.getmodule(plugin)
    file = Path(getattr(module, "__file__", None) or "")
    digest = remembered_digest(file) if file.is_file() else ""
    code = {"module": digest, "version": str(getattr(plugin, "version", ""))}
    spec = getattr(module, "__spec__", None)  # importing or reloading makes a new one
    if file not in _imported or _imported[file][0] is not spec:
        _imported[file] = spec, digest
    if (running := _imported[file][1]) != digest:
        # What the old code makes must not be stored under the key of the new code.
        _log.warning("%s has changed, but this process still runs the code that it imported", file)
        code["running"] = running
    return code


def find_code(reference: str, group: str, at: KeyPath, problems: Problems) -> Any:
    """The object that a config names, or None with the problem noted."""
    try:
        return resolve(reference, group)
    except ConfigError as error:
        problems.append((at, str(error)))
        return None


def check_plugin(
    config: PluginConfig, group: str, method: str, at: KeyPath, problems: Problems
) -> Plugin:
    """Checks the options against the plug-in's fields, and notes every problem."""
    plugin = find_code(config.use, group, (*at, "use"), problems)
    options: dict[str, Any] = {}
    files: dict[str, Path] = {}
    if plugin is not None and method and not callable(getattr(plugin, method, None)):
        problems.append(((*at, "use"), f"expected a class with a method {method}()"))
    elif isinstance(plugin, type) and dataclasses.is_dataclass(plugin):
        options, files = _typed(plugin, config.options, (*at, "options"), problems)
    elif plugin is not None and config.options:
        problems.append(((*at, "options"), f"{config.use} takes none; make it a dataclass"))
    return Plugin(PluginUse(config.use, options), code_of(plugin), files)


def _typed(
    plugin: type, given: Mapping[str, Any], at: KeyPath, problems: Problems
) -> tuple[dict[str, Any], dict[str, Path]]:
    names = [field.name for field in dataclasses.fields(plugin) if field.init]
    problems += [
        ((*at, key), f"unknown option; {nearest(key, names)}") for key in given if key not in names
    ]
    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(plugin)
    try:
        instance = adapter.validate_python({key: given[key] for key in names if key in given})
    except pydantic.ValidationError as cause:
        problems += [((*at, *path), problem) for path, problem in map(explain, cause.errors())]
        return {}, {}
    dumped = adapter.dump_python(instance, mode="json")
    options = {name: dumped[name] for name in names if name in given}
    files: dict[str, Path] = {}
    for name in options:
        value = getattr(instance, name)
        if isinstance(value, Path):
            paths = [local_path(given[name])]
            options[name] = str(paths[0])
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Path):
            paths = [local_path(item) for item in given[name]]
            options[name] = [str(path) for path in paths]
        else:
            continue
        problems += [((*at, name), f"{path} does not exist") for path in paths if not path.exists()]
        for index, path in enumerate(paths):
            files |= dict(files_at(path, f"{name}/{index}"))
    return options, files


def files_at(path: Path, label: str) -> Iterator[tuple[str, Path]]:
    """A file, or the files below a folder, under names that hold no place."""
    if path.is_file():
        yield label, path
    else:
        yield from ((f"{label}/{name}", file) for name, file in files_under(path).items())
