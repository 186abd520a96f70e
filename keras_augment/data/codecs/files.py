"""Decodes the fields whose values are image files and mask files on a disk or in a zip."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.data.codecs import images, pixels
from keras_augment.data.codecs.entries import Entry
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS, MaskClasses
from keras_augment.data.core.fields import Images, Record, Shape
from keras_augment.data.core.index import Size
from keras_augment.data.files.contents import contents


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageFiles(Images):
    """Reads each record's image file, and turns it upright."""

    entries: Sequence[Entry]
    wanted: images.PixelFormat
    is_raw: bool  # whether the pixels stay as they are stored, since no PNG would hold them

    def size(self, record: Record) -> Size:
        size: Size = self.entries[record.data].header.upright_size
        return size

    def decode(self, record: Record) -> np.ndarray:
        entry, wanted = self.entries[record.data], self.wanted
        data, header = contents(entry.image), entry.header
        if header.plain and not self.is_raw:
            return images.decoded(data, wanted, header.orientation)
        found = pixels.upright_pixels(data, header)
        return pixels.converted(found, wanted.channels, wanted.dtype, over_white=wanted.over_white)

    def undecoded(self, record: Record) -> pixels.PictureFile:
        entry = self.entries[record.data]
        return pixels.PictureFile(entry.image, entry.header)


@dataclass(frozen=True, eq=False, kw_only=True)
class MaskFiles(Images):
    """Reads each record's mask file. Where it has none, all its pixels are ignored."""

    entries: Sequence[Entry]
    table: MaskClasses | None
    stored_dtype: str  # which holds the files' values
    shape: Shape = (None, None, 1)

    def decode(self, record: Record) -> np.ndarray:
        entry = self.entries[record.data]
        if not (entry.mask and entry.mask_header):
            return np.full((*record.size, 1), IGNORED_CLASS, self.dtype)
        try:
            data = contents(entry.mask)
        except ValueError as error:  # or it would seem to be about the image
            raise ValueError(f"{entry.mask}: {error}") from None
        if entry.has_plain_mask:
            mask = images.decoded_mask(data, record.size, "int32", self.table)
        else:
            mask = pixels.mask_pixels(data, entry.mask_header, self.table)
        return mask.astype(self.dtype)

    def undecoded(self, record: Record) -> Any:
        entry = self.entries[record.data]
        if entry.mask and entry.mask_header:
            return pixels.PictureFile(entry.mask, entry.mask_header, self.table)
        return self.decode(record)
