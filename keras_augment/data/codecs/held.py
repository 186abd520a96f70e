"""Gives the fields whose values lie in memory, such as a folder's labels or a cache's pixels."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.data.codecs.mapped import by_reference
from keras_augment.data.core.fields import Field, Images, Record
from keras_augment.data.core.index import Size


@dataclass(frozen=True, eq=False, kw_only=True)
class Held(Field):
    """Holds the arrays of all the records, end to end in `values`."""

    values: np.ndarray
    shapes: np.ndarray  # a row for each record

    @classmethod
    def of(cls, array: np.ndarray, counts: np.ndarray | None = None, **more: Any) -> "Held":
        """Each record has one row of the array, or else as many rows as `counts` says."""
        shapes = np.tile(
            np.array(array.shape[1:], "int64"), (len(array if counts is None else counts), 1)
        )
        shape: Any = array.shape[1:]
        if counts is not None:
            shapes, shape = np.column_stack([counts, shapes]), (None, *shape)
        dtype = "string" if array.dtype == object else array.dtype.name
        return cls(values=array.ravel(), shapes=shapes, dtype=dtype, shape=shape, **more)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"values": by_reference(self.values)}

    @functools.cached_property
    def starts(self) -> np.ndarray:
        lengths = self.shapes.prod(axis=1)
        return np.cumsum(lengths) - lengths

    def decode(self, record: Record) -> Any:
        start, shape = self.starts[record.data], self.shapes[record.data].tolist()
        return np.asarray(self.values[start : start + math.prod(shape)]).reshape(shape)[()]


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldImages(Held, Images):
    """Holds images or masks that are decoded already."""

    def size(self, record: Record) -> Size:
        height, width = self.shapes[record.data, -3:-1].tolist()
        return height, width


def as_bytes(texts: Sequence[str]) -> np.ndarray:
    """Encodes paths or other text, even if they are not valid Unicode."""
    return np.array([text.encode(errors="surrogateescape") for text in texts], object)
