"""Decodes the fields of joined sources. The data is a part's number and a record of that part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.data.codecs import images
from keras_augment.data.codecs.computed import Computed, ComputedImages, ImageFile
from keras_augment.data.codecs.files import ImageFiles
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS, renumbered
from keras_augment.data.core.fields import NAMES, Place, Record, numpy_dtype
from keras_augment.data.core.index import Size
from keras_augment.data.files.contents import contents
from keras_augment.data.formats.renumbering import Table, origins
from keras_augment.targets.boxes import BOX_LABELS


@dataclass(frozen=True, eq=False, kw_only=True)
class Joined(Computed):
    """Takes a key's value from the record's part, with its classes numbered anew."""

    key: str
    tables: Sequence[Table | None] = ()  # by part: the new number of each of its classes
    has_vectors: bool = False  # whether a label has a value for each class

    def decode(self, record: Record) -> Any:
        part, own = record.data
        if self.key not in own.format.fields:  # a flag, which none of this part's objects has
            return np.zeros(len(own[BOX_LABELS]), self.dtype)
        value = own[self.key]
        if self.key == NAMES:
            is_text = isinstance(value, bytes)
            return value if is_text else Place().decode(own) if value.ndim else b"%d" % value
        if self.dtype == "string" and not self.shape:
            return value
        if self.tables and (table := self.tables[part]):
            value = self._renumbered(np.asarray(value), table)
        return np.asarray(value, numpy_dtype(self.dtype))[()]

    def _renumbered(self, labels: np.ndarray, table: Table) -> np.ndarray:
        if self.has_vectors:
            return np.pad(labels, (0, 1))[origins(table, self.shape[0] or 0)]
        for label in labels[(labels >= len(table)) | (labels % 1 != 0)]:
            raise ValueError(f"its label {label} has no name, by which it could be matched.")
        return np.where(labels < 0, labels, np.take(table, np.maximum(labels, 0).astype("int64")))


@dataclass(frozen=True, eq=False, kw_only=True)
class JoinedImages(Joined, ComputedImages):
    """Takes a part's images or masks. A graph gets them still encoded, where it can."""

    class_count: int = 0  # of all the parts together

    def size(self, record: Record) -> Size:
        size: Size = record.data[1].size
        return size

    def _renumbered(self, labels: np.ndarray, table: Table) -> np.ndarray:
        # With objects, a mask's table has one more entry, for the background.
        end = max(self.class_count, max(table) + 1)
        for value in labels[(labels >= len(table)) & (labels < min(end, IGNORED_CLASS))][:1]:
            raise ValueError(f"its mask has the value {value}, which has no name to be matched by.")
        return np.where(labels < 0, labels, renumbered(labels, table))

    def as_file(self, record: Record) -> ImageFile:
        own = record.data[1]
        field = own.format.images
        if isinstance(field, ComputedImages):
            return field.as_file(own)
        if isinstance(field, ImageFiles):
            entry = field.entries[own.data]
            if entry.header.plain and entry.header.format != "WEBP":
                return contents(entry.image), entry.header.orientation
        elif isinstance(field, images.Encoded):
            data = own.of(field.source)
            if data.startswith(images.JPEG) or (
                data.startswith(images.PNG) and field.wanted.over_white
            ):
                return data, 1
        return super().as_file(record)

    def undecoded(self, record: Record) -> Any:
        own = record.data[1]
        return own.format.images.undecoded(own) if self.key == "images" else record.of(self)
