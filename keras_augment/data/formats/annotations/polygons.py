"""Packs objects' polygons into whole fifths of a pixel, and measures them for the checks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_augment.data.codecs import runs
from keras_augment.data.codecs.held import Held

# pycocotools takes about 100 bytes for each pixel of an outline, and crashes if it cannot get them.
LONGEST_OUTLINE = 2_000_000
MOST_FRACTION = 2  # no real shape lies wholly within so many pixels of an image's corner
MEASURES = np.dtype(
    [
        ("bounds", "float32", 4),  # xyxy, or NaN without polygons
        ("squares", "float32"),  # the mean square of a polygon's numbers: the largest such
        ("is_too_long", "bool"),
    ]
)


@dataclass(frozen=True)
class Packed:
    """Holds the polygons of a batch of objects in the layout of `Outlines.polygons`."""

    values: np.ndarray
    lengths: np.ndarray  # how many of the values each object has
    measures: np.ndarray  # of `MEASURES`, for each object


@dataclass(frozen=True)
class Polygons:
    """Holds the polygons of a batch of objects end to end, with the numbers that the file has."""

    numbers: np.ndarray  # x and y in turn, of three points or more for each polygon
    lengths: np.ndarray  # how many of the numbers each polygon has
    counts: np.ndarray  # how many of the polygons each object has

    def scaled(self, sides: np.ndarray) -> "Polygons":
        """Multiplies by each object's width and height, unless its numbers are pixels already."""
        has_any = self.counts > 0
        highest = np.maximum.reduceat(self.numbers, _starts(self.lengths))
        are_fractions = highest[_starts(self.counts)[has_any]] <= MOST_FRACTION
        factors = np.where(are_fractions[:, None], sides[has_any], 1)
        factors = factors.repeat(self.counts[has_any], 0).repeat(self.lengths // 2, 0)
        return Polygons(self.numbers * factors.ravel(), self.lengths, self.counts)

    def packed(self) -> Packed:
        with np.errstate(over="ignore", invalid="ignore"):  # the checks refuse what overflows
            fifths, measures = runs.in_fifths(self.numbers), self._measures()
        edges, firsts = np.r_[0, np.cumsum(self.lengths)], _starts(self.counts)
        # Each polygon follows its number of points, and each object's polygons their number.
        places = np.insert(edges[:-1], firsts, edges[firsts])
        values = np.insert(fifths, places, np.insert(self.lengths // 2, firsts, self.counts))
        starts = edges[firsts] + firsts + np.arange(len(firsts))
        lengths = np.diff(starts, append=len(values)).astype("int32")
        # The batches are still there while `gathered` copies them, so they are kept small.
        narrow = values.astype("int16")
        return Packed(narrow if (narrow == values).all() else values, lengths, measures)

    def _measures(self) -> np.ndarray:
        measures, has_any = np.zeros(len(self.counts), MEASURES), self.counts > 0
        starts, firsts = _starts(self.lengths), _starts(self.counts)[has_any]
        measures["bounds"] = np.nan
        extremes = itertools.product((np.minimum, np.maximum), (0, 1))
        for side, (extreme, axis) in enumerate(extremes):
            along = self.numbers[axis::2]
            measures["bounds"][has_any, side] = extreme.reduceat(along, starts[firsts] // 2)
        squares = np.add.reduceat(self.numbers**2, starts)
        measures["squares"][has_any] = np.maximum.reduceat(squares / self.lengths, firsts)
        # No perimeter is above this, which spares nearly every polygon the exact sum.
        at_most = np.sqrt(2 * self.lengths * squares)
        owners = np.arange(len(self.counts)).repeat(self.counts)
        for row in np.flatnonzero(at_most > LONGEST_OUTLINE):
            points = self.numbers[starts[row] : starts[row] + self.lengths[row]].reshape(-1, 2)
            perimeter = np.hypot(*(points - np.roll(points, 1, 0)).T).sum()
            measures["is_too_long"][owners[row]] |= perimeter > LONGEST_OUTLINE
        return measures


def gathered(batches: Sequence[Packed], rows: np.ndarray, counts: np.ndarray) -> Held:
    """Returns the polygons of the objects in `rows`. `counts` deals those out to the records."""
    lengths = np.concatenate([batch.lengths for batch in batches])
    edges = np.r_[0, np.cumsum(lengths[rows])]
    places = np.full(len(lengths), -1)
    places[rows] = edges[:-1]
    values, first = np.empty(edges[-1], "int32"), 0
    for batch in batches:
        own = places[first : first + len(batch.lengths)]
        first += len(own)
        goals = (own - _starts(batch.lengths)).repeat(batch.lengths) + np.arange(len(batch.values))
        kept = slice(None) if (own >= 0).all() else (own >= 0).repeat(batch.lengths)
        values[goals[kept]] = batch.values[kept]
    return Held.of(values, np.diff(edges[np.r_[0, np.cumsum(counts)]]))


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
