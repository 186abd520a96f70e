"""Decodes objects' masks: their outlines, their pixels, and class masks from those."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from keras_augment.data.codecs import regions, runs
from keras_augment.data.codecs.held import Held
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS
from keras_augment.data.core.fields import RUNS, Field, Images, Record, Shape
from keras_augment.data.core.index import Size
from keras_augment.data.files.workers import outcomes
from keras_augment.targets.boxes import BOX_LABELS, BOXES
from keras_augment.targets.objects import INSTANCE_MASKS
from keras_augment.targets.regions import MEMBERS, REGION_MAP
from keras_augment.targets.table import CLASS_MASKS


def with_masks(fields: dict[str, Field], class_dtype: str, lacks_masks: bool) -> dict[str, Field]:
    """Adds instance masks to fields that have run lengths, and class masks if they have none."""
    if RUNS not in fields:
        return fields
    classes = PaintedClasses(dtype=class_dtype, lacks_masks=lacks_masks)
    compact = {REGION_MAP: regions.RegionMap(), MEMBERS: regions.Members()}
    return {CLASS_MASKS: classes, **fields, INSTANCE_MASKS: Instances(), **compact}


def class_dtype_for(class_count: int | None) -> str:
    """Returns a mask dtype that holds the background, these classes and the ignored one."""
    return "uint8" if class_count and class_count < IGNORED_CLASS else "int32"


def ignored_in(class_dtype: str) -> int:
    """Returns the value of the pixels that have no class, in class masks that are painted here."""
    return IGNORED_CLASS if class_dtype == "uint8" else -1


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Instances(Images):
    """Paints a mask of 0 and 1 for each object."""

    dtype: str = "uint8"
    shape: Shape = (None, None, None)
    is_derived = True

    def shape_at(self, size: Size | None) -> Shape:
        return (None, *(size or (None, None)))

    def decode(self, record: Record) -> np.ndarray:
        masks = np.zeros((len(regions.checked_runs(record)), *record.size), self.dtype)
        for mask, counts in zip(masks, record[RUNS], strict=True):
            mask.T.flat[runs.marked(counts, record.size)] = 1
        return masks


@dataclass(frozen=True, eq=False, kw_only=True)
class PaintedClasses(Images):
    """Paints class masks: 0 for the background, and else the last object's label plus 1."""

    lacks_masks: bool  # whether an object without pixels has a box whose pixels have no class
    shape: Shape = (None, None, 1)
    is_derived = True

    def decode(self, record: Record) -> np.ndarray:
        mask, is_bare = np.zeros(record.size, self.dtype), []
        for counts, label in zip(regions.checked_runs(record), record[BOX_LABELS], strict=True):
            mask.T.flat[places := runs.marked(counts, record.size)] = label + 1
            is_bare.append(not len(places))
        y, x = (np.arange(side) + 0.5 for side in record.size)
        for left, top, right, bottom in (
            record[BOXES][np.array(is_bare, bool)] if self.lacks_masks else ()
        ):
            inside = ((top <= y) & (y <= bottom))[:, None] & (left <= x) & (x <= right)
            mask[inside & (mask == 0)] = ignored_in(self.dtype)
        return mask[..., None]
