"""What a MasterSpec means: validation, network units, features and transition systems."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..base.lazy import lazy_names

if TYPE_CHECKING:
    from .attributes import Attributes
    from .network import Network, Unit, register_unit

__all__ = ["Attributes", "Network", "Unit", "register_unit"]


# Serving a bundle needs none of these.
__getattr__ = lazy_names(__name__, dict.fromkeys(__all__, ".network"))
