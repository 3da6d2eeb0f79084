"""StableHLO's ops in primitives, a family to a module. Importing this fills the table."""

from . import (
    complex_numbers,
    control,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    sorting,
    symbolic,
    windows,
)

__all__ = [
    "complex_numbers",
    "control",
    "elementwise",
    "indexing",
    "products",
    "reductions",
    "shapes",
    "sorting",
    "symbolic",
    "windows",
]
