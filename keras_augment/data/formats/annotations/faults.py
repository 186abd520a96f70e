"""Finds the objects that cannot be used, once their images' sizes are known."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_augment.arguments import describe
from keras_augment.data.codecs import runs
from keras_augment.data.formats.annotations.polygons import LONGEST_OUTLINE
from keras_augment.data.formats.annotations.table import LEFT_OUT, StatedRuns, Table

_SHOWN_BOX = "x runs from {0:g} to {2:g}, and y from {1:g} to {3:g}."


def faults_of(table: Table, measures: np.ndarray, sides: np.ndarray) -> dict[int, str]:
    """Returns the first fault of each row that has one. `sides` holds its image's width and height.

    The table's numbers must be pixels, and its boxes xyxy. These may stick out a little.
    """
    found: dict[int, str] = {}
    is_listed = table.images != LEFT_OUT
    for is_faulty, cause in _checks(table, measures, sides):
        for row in np.flatnonzero(is_faulty & is_listed).tolist():
            size = "{1}x{0}".format(*sides[row])
            found.setdefault(row, cause.format(*table.boxes[row], size=size))
    for row, mask in table.masks.items():
        if not (is_listed[row] and isinstance(mask, StatedRuns)):
            continue
        if misfit := _misfit(mask, *sides[row].tolist()):
            found.setdefault(row, misfit)
    return found


def _checks(table: Table, measures: np.ndarray, sides: np.ndarray) -> Iterator[tuple[Any, str]]:
    """Yields which rows fail each check, and the form of its message."""
    starts, ends, squares = table.boxes[:, :2], table.boxes[:, 2:], measures["squares"]
    yield ~(starts < ends).all(1), f"its box has no area: {_SHOWN_BOX}"
    is_near = (-sides <= starts) & (starts < sides) & (ends > 0) & (ends <= 2 * sides)
    yield ~is_near.all(1), f"its box lies outside the image of {{size}}: {_SHOWN_BOX}"
    is_near = squares <= (2.0 * sides.max(1)) ** 2
    yield ~is_near, "its polygon lies far outside the image of {size}."
    are_fractions = (squares > 0) & (squares <= 1) & (table.polygon_counts == 1)
    yield (
        are_fractions & (ends > 4).all(1),
        "its polygon holds fractions of the image, but its box holds pixels.",
    )
    yield (
        measures["is_too_long"],
        f"its polygon's perimeter is above the limit of {LONGEST_OUTLINE:,} pixels.",
    )


def _misfit(mask: StatedRuns, width: int, height: int) -> str | None:
    if mask.size not in (None, [height, width]):
        return f"its mask's size is {describe(mask.size)}, but its image's {[height, width]}."
    return None if mask.total in (None, height * width) else runs.MISFIT
