"""Reads the rows of arrays that a graph cannot share, such as strided views, lists or HDF5 sets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.data.codecs.computed import Computed, ComputedImages
from keras_augment.data.codecs.mapped import by_reference
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.core.fields import Record
from keras_augment.data.core.index import Size


@dataclass(frozen=True, eq=False, kw_only=True)
class Indexed(Computed):
    """Takes each record's row of `array`."""

    array: Any

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"array": by_reference(self.array)}

    def decode(self, record: Record) -> np.ndarray:
        return np.asarray(self.array[record.data], self.dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class IndexedImages(Indexed, ComputedImages):
    """Takes images or masks, and gives them their channels last."""

    sizes: np.ndarray
    channels_first: bool = False
    table: MaskClasses | None = None

    def size(self, record: Record) -> Size:
        height, width = self.sizes[record.data].tolist()
        return height, width

    def decode(self, record: Record) -> np.ndarray:
        found = np.asarray(self.array[record.data])
        if found.ndim == 2:
            found = found[..., None]
        elif self.channels_first:
            found = np.moveaxis(found, -3, -1)
        return (self.table(found) if self.table else found).astype(self.dtype, copy=False)
