"""Decodes the image files and mask files in a row's cells."""

import functools
import io
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs import bands, headers, images, pixels
from keras_augment.data.codecs.cells import Cell, Row
from keras_augment.data.codecs.computed import (
    ComputedImages,
    ImageFile,
    fits_png,
    uncompressed_png,
)
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.core.fields import Field, Record, Shape
from keras_augment.data.core.index import Size
from keras_augment.data.core.problems import Unreadable, too_large
from keras_augment.data.files.contents import contents
from keras_augment.data.files.paths import IMAGE_SUFFIX, located

NPY = b"\x93NUMPY"  # with which such a file starts
_JPEG_NOTES, _JPEG_EXIF_OR_XMP = range(0xE0, 0xFF), 0xE1  # the markers of segments


@dataclass(frozen=True, eq=False, kw_only=True)
class CellFile(Cell):
    """Reads a file from its bytes, from its path, or from Hugging Face's struct of both."""

    max_bytes: int
    folder: str | None = None  # in which paths are sought. None if no path is followed
    lacking: str = ""  # what to say of a row without the file
    is_bulky: bool = True

    def decode(self, record: Record) -> bytes:
        value = self.stored_in(record.data)
        if len(self.path) > 1 or isinstance(value, Unreadable):
            value = self.value_in(record.data)
        data = value.get("bytes") if isinstance(value, dict) else value
        if isinstance(data, bytes) and data:
            if len(data) > self.max_bytes:
                raise ValueError(too_large(len(data), self.max_bytes, f"its {self.key!r}"))
            return data
        if path := self.path_in(record.data):
            if (size := located(path).stat().st_size) > self.max_bytes:
                raise ValueError(too_large(size, self.max_bytes, path))
            return contents(path)
        if name := self._name_in(value):
            raise ValueError(
                f"its {self.key!r} holds only the path {name!r}, and no such file is at hand. Save "
                "the set with its images' bytes, as push_to_hub does."
            )
        if isinstance(value, list):
            raise ValueError(
                f"its {self.key!r} holds a list, not a file. For pixels, use ArraySource."
            )
        raise ValueError(self.lacking or f"its {self.key!r} is missing or empty.")

    def path_in(self, row: Row) -> str | None:
        """Returns the file on a disk that a row names, if there is one."""
        name = self._name_in(self.value_in(row))
        if not name or self.folder is None or "://" in name:
            return None
        return next(
            (p for p in (os.path.join(self.folder, name), name) if located(p).is_file()), None
        )

    @staticmethod
    def _name_in(value: Any) -> str | None:
        name = value.get("path") if isinstance(value, dict) else value
        return name if isinstance(name, str) else None


@dataclass(frozen=True, eq=False, kw_only=True)
class OnlyImage(CellFile):
    """Reads the one member of a row that has an image's suffix, whichever that is."""

    others: frozenset[str]  # that are no candidates

    def takes(self, column: str) -> bool:
        return is_image_member(column) and column not in self.others

    def stored_in(self, row: Row) -> Any:
        found = None
        for column in row:
            if is_image_member(column) and column not in self.others:  # `takes`, without a call
                if found is not None:
                    raise ValueError(f"it has several images. Name one as {option('image_key')}.")
                found = row[column]
        return found


@functools.lru_cache(256)
def is_image_member(name: str) -> bool:
    return bool(IMAGE_SUFFIX.fullmatch("." + name.rpartition(".")[2]))


def array_in(data: bytes) -> np.ndarray:
    """Reads a .npy file, unless it holds pickled objects."""
    try:
        return np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError):
        raise ValueError("it is no .npy file of plain numbers, and nothing is unpickled") from None


def stored_pixels(data: bytes, limits: headers.Limits) -> np.ndarray:
    """Decodes any image file, upright, with its own channels and dtype."""
    if not data.startswith(NPY):
        return pixels.upright_pixels(data, bands.whole_header(data, limits))
    array = array_in(data)
    if array.ndim not in (2, 3) or array.dtype.name not in headers.DTYPES or not array.size:
        raise ValueError(f"its array, {array.dtype} of shape {array.shape}, is no image.")
    headers.within_limit(array.shape[0], array.shape[1], limits.max_pixels)
    return np.atleast_3d(array.astype(array.dtype.name, copy=False))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Decodable(Field):
    """Gives a file in a format that a graph decodes, and the turn that it needs."""

    source: CellFile
    limits: headers.Limits
    annotated_size: tuple[Cell, ...]  # a height and a width, if the rows state them beside targets
    dtype: str = "string"
    shape: Shape = ()

    def decode(self, record: Record) -> ImageFile:
        data = self.source.decode(record)
        if data.startswith((images.JPEG, images.PNG)):
            if not _may_be_turned(data):
                return data, 1
            header = headers.probe(data, self.limits.max_pixels)
            stated = tuple(int(side.decode(record)) for side in self.annotated_size)
            is_annotated_as_stored = header.upright_size != stated == (header.height, header.width)
            return data, 1 if is_annotated_as_stored else header.orientation
        found = stored_pixels(data, self.limits)
        if not fits_png(found.shape[2], found.dtype.name):
            raise _unlike(found)
        return uncompressed_png(found), 1


def _may_be_turned(data: bytes) -> bool:
    """Looks for EXIF data, in a hundredth of the time that opening the image would take."""
    if data.startswith(images.PNG):
        return b"eXIf" in data
    place = 2
    while place + 4 < len(data) and data[place + 1] in _JPEG_NOTES:
        if data[place + 1] == _JPEG_EXIF_OR_XMP:
            return True
        place += 2 + data[place + 2] * 256 + data[place + 3]
    return False


def _unlike(found: np.ndarray) -> ValueError:
    return ValueError(
        f"its image has {found.shape[2]} band(s) of {found.dtype}, unlike the first records'."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class CellImages(ComputedImages):
    """Decodes each row's image, and turns it upright by its EXIF tag."""

    file: _Decodable
    wanted: images.PixelFormat

    @classmethod
    def of(
        cls,
        source: CellFile,
        wanted: images.PixelFormat,
        limits: headers.Limits,
        *annotated_size: Cell,
    ) -> "CellImages":
        file, shape = (
            _Decodable(source=source, limits=limits, annotated_size=annotated_size),
            (None, None, wanted.channels),
        )
        return cls(file=file, wanted=wanted, dtype=wanted.dtype, shape=shape)

    def as_file(self, record: Record) -> ImageFile:
        return self.file.decode(record)

    def size(self, record: Record) -> Size:
        data, orientation = record.of(self.file)
        height, width = images.size_of(data, self.wanted.max_pixels)
        return (width, height) if orientation > 4 else (height, width)

    def decode(self, record: Record) -> np.ndarray:
        data, orientation = record.of(self.file)
        return images.decoded(data, self.wanted, orientation)

    def undecoded(self, record: Record) -> Any:
        data, orientation = record.of(self.file)
        if orientation == 1 and data == record.of(self.file.source):
            return data
        if data.startswith(images.JPEG):
            header = headers.probe(data, self.wanted.max_pixels)
            return pixels.upright_jpeg(data, header) if header.plain else record.of(self)
        return record.of(self)


@dataclass(frozen=True, eq=False, kw_only=True)
class CellBands(ComputedImages):
    """Decodes images that no PNG could hold, such as floats. They stay as they are stored."""

    source: CellFile
    limits: headers.Limits

    def size(self, record: Record) -> Size:
        height, width, _ = record.of(self).shape
        return height, width

    def decode(self, record: Record) -> np.ndarray:
        found = stored_pixels(record.of(self.source), self.limits)
        if (found.shape[2], found.dtype) != (self.shape[2], self.dtype):
            raise _unlike(found)
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class CellMasks(ComputedImages):
    """Decodes each row's mask to classes."""

    source: CellFile
    table: MaskClasses | None
    max_pixels: int
    shape: Shape = (None, None, 1)

    def decode(self, record: Record) -> np.ndarray:
        data = record.of(self.source)
        try:
            if data.startswith(NPY):
                mask = pixels.checked_classes(np.atleast_3d(array_in(data)))
                mask = self.table(mask) if self.table else mask
            else:
                mask = pixels.mask_pixels(data, headers.probe(data, self.max_pixels), self.table)
        except pixels.ColorMaskError:
            raise pixels.ColorMaskError(
                f"its mask holds colours. Pass the class of each as {option('mask_classes')}."
            ) from None
        except ValueError as error:
            raise ValueError(f"its mask: {error}") from None
        if mask.shape != (*record.size, 1):
            raise ValueError(f"its mask has the shape {mask.shape}, but its image {record.size}.")
        if self.dtype == "uint8" and mask.dtype != "uint8" and mask.max() > 255:
            raise ValueError(
                "its mask has 16 bits, but the first ones have 8. Save them all alike."
            )
        return mask.astype(self.dtype, copy=False)
