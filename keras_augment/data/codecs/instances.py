"""Decodes objects' masks: their pixels, and class masks from those."""

from dataclasses import dataclass

import numpy as np

from keras_augment.data.codecs import regions, runs
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS
from keras_augment.data.core.fields import RUNS, Field, Images, Record, Shape
from keras_augment.data.core.index import Size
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
        bare = record[BOXES][np.array(is_bare, bool)] if self.lacks_masks else ()
        for left, top, right, bottom in bare:
            inside = ((top <= y) & (y <= bottom))[:, None] & (left <= x) & (x <= right)
            mask[inside & (mask == 0)] = ignored_in(self.dtype)
        return mask[..., None]
