"""Holds the polygons and run lengths of an annotated set, and converts them when asked."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from keras_augment.data.codecs import runs
from keras_augment.data.codecs.held import Held
from keras_augment.data.core.fields import Field, Record, Shape
from keras_augment.data.core.index import Size
from keras_augment.data.files.workers import outcomes


@dataclass(frozen=True, eq=False, kw_only=True)
class Outlines(Field):
    """Converts the outlines in annotations to run lengths.

    A record's `polygons` hold, for each of its objects in turn, the number of its polygons, and
    then for each polygon its number of points and their x, y, x, y... in `runs.in_fifths`.
    """

    polygons: Held
    others: Held  # for each object: its run lengths, its value in its record's file, or b""
    sizes: np.ndarray  # each record's height and width
    files: Mapping[int, Path]  # by record: the mask that marks its objects, if it has one
    dtype: str = "string"
    shape: Shape = (None,)
    on_request: bool = True

    def decode(self, record: Record) -> np.ndarray:
        return np.array(runs.of_outlines(*self._outlines(record.data)), object)

    def undecoded(self, record: Record) -> runs.Runs:
        strings, faults = self.converted
        return runs.Runs(strings.decode(record), faults[record.data])

    @functools.cached_property
    def converted(self) -> tuple[Held, list[str]]:
        """The run lengths of all the images, and for each its fault or "". This is slow."""
        return self._with_converted(range(len(self.sizes)))

    @functools.cached_property
    def given(self) -> tuple[Held, list[str]]:
        """Like `converted`, but with b"" in place of polygons. Only mask files make this slow."""
        return self._with_converted(list(self.files))

    def _with_converted(self, rows: Sequence[int]) -> tuple[Held, list[str]]:
        strings, faults = self.others.values.copy(), [""] * len(self.sizes)
        done = outcomes(runs.of_outlines, map(self._outlines, rows), 100)
        shown = tqdm(done, "Encoding masks", len(rows), False, delay=3, disable=None)
        for row, found in zip(rows, shown, strict=True):
            if isinstance(found, ValueError):
                strings[self._span(self.others, row)], faults[row] = b"", str(found)
            else:
                strings[self._span(self.others, row)] = np.array(found, object)
        return Held.of(strings, self.others.shapes[:, 0]), faults

    def _outlines(self, row: int) -> tuple[np.ndarray, list[bytes | int], Size, Path | None]:
        polygons, others = (h.values[self._span(h, row)] for h in (self.polygons, self.others))
        height, width = self.sizes[row].tolist()
        return polygons, others.tolist(), (height, width), self.files.get(row)

    @staticmethod
    def _span(held: Held, row: int) -> slice:
        return slice(held.starts[row], held.starts[row] + held.shapes[row, 0])
