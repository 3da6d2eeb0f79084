"""The kinds of generated inputs, in the order in which they are tried."""

from __future__ import annotations

from typing import NamedTuple


class Style(NamedTuple):
    centre: float  # of floats
    spread: float
    share: float = 0.0  # of an integer's range that is used
    fill: int | None = None  # every integer, index and boolean
    calibrated: bool = False  # floats are such at the first layer, and not at the input
    seed: int = 0


def _numbered(first: int, *styles: Style) -> tuple[Style, ...]:
    return tuple(style._replace(seed=seed) for seed, style in enumerate(styles, first))


def reseeded(style: Style, turn: int) -> Style:
    """Other numbers of the same kind. The kind of a string follows from the seed modulo 12."""
    return style._replace(seed=style.seed + 60 * turn)


def _calibrated(*styles: Style) -> list[Style]:
    return [style._replace(calibrated=True) for style in styles]


_UNIT = 3**0.5  # the spread that gives a variance of 1
_TAMER = (
    Style(0.55, 0.45, 0.5),
    Style(0, 0.1),
    Style(0.05, 0.04),
    Style(0.55, 0.45, fill=1),
    Style(0, 1, fill=0),
)

# For a call that the model takes, and answers without NaN. The last ones repeat one number.
FIRST = (
    *_numbered(24, *_calibrated(Style(0, _UNIT, 1.0), *_TAMER)),
    *_numbered(
        0, *(Style(0, 1, 1.0), *_TAMER) * 3, *(Style(1, 0, fill=1), Style(0, 0, fill=0)) * 2
    ),
)

# For narrow weights that real inputs have judged, if those turn out to be milder than the first.
MILD = tuple(style._replace(centre=style.centre / 10, spread=style.spread / 10) for style in FIRST)

# For weights that those left untested: other branches, dead units and saturated ones.
FURTHER = _numbered(
    36,
    *_calibrated(Style(0, _UNIT, fill=0), Style(1, 1, fill=1), Style(-1, 1, 1.0)),
    *_calibrated(Style(0, 6, 1.0), Style(0, 0.1, 0.5), Style(0, 30, 1.0), Style(0, 0.003, 1.0)),
    *_calibrated(Style(5, 5, 1.0), Style(-5, 5, 0.5), Style(100, 100, 1.0), Style(-100, 100, 1.0)),
    Style(0, 1, 1.0),
    Style(128, 127, 1.0),
    Style(2000, 2000, 1.0),
)
