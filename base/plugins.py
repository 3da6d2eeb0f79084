"""Finds users' code by import path or entry point. Only a config names it, never a model."""

from __future__ import annotations

import pkgutil
import traceback
from types import ModuleType
from typing import Any

from .errors import CellmillError, ConfigError

_OWN = __name__.partition(".")[0]
_modules: set[str] = set()  # of the plug-ins that this process has loaded


class PluginError(CellmillError):
    """Users' code raised an exception."""


def resolve(reference: str, group: str) -> Any:
    """The entry point `reference` of `group`, or else the object at `module[:attribute]`."""
    from importlib import metadata  # every command imports this module

    try:
        entry = next(iter(metadata.entry_points(group=group, name=reference)), None)
        found = entry.load() if entry else pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as cause:
        raise ConfigError(
            f"cannot load {reference!r}: {cause}. Give 'module:name' for a module on PYTHONPATH, "
            f"or the name of an installed entry point in the group {group!r}"
        ) from cause
    except (Exception, SystemExit) as cause:
        raise plugin_error(reference, cause, "on import") from cause
    if is_users(found):
        _modules.add(module_of(found))
    return found


def module_of(code: object) -> str:
    return code.__name__ if isinstance(code, ModuleType) else str(getattr(code, "__module__", ""))


def is_users(code: object) -> bool:
    """Whether a module, class or function comes from outside cellmill."""
    return module_of(code).partition(".")[0] not in (_OWN, "functools", "builtins")


def plugin_error(plugin: str, cause: BaseException, where: str = "") -> PluginError:
    failed = f"the plug-in {plugin} failed {where}".strip()
    error = PluginError(f"{failed}: {type(cause).__name__}: {cause}. --debug shows where")
    error.__cause__ = cause
    return error


def blame(cause: BaseException) -> PluginError | None:
    """An error that names the plug-in, if the exception came through one.

    The traceback tells, so the many places that call users' code need no handler each.
    """
    for frame, _ in traceback.walk_tb(cause.__traceback__):
        module = frame.f_globals.get("__name__", "")
        if any(f"{module}.".startswith(f"{known}.") for known in _modules):
            return plugin_error(f"{module}:{frame.f_code.co_qualname}", cause)
    return None
