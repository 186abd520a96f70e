"""Defines the fields that only Python can read. A dataset's graph has their values relayed."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.data.codecs.images import PixelFormat
from keras_augment.data.codecs.pixels import png_chunk
from keras_augment.data.core.fields import RUNS, Field, Format, Images, Record
from keras_augment.targets.boxes import BOX_LABELS, BOXES

ImageFile = tuple[bytes, int]  # in a format that a graph decodes, with its EXIF orientation

_PNG_KINDS = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels


@dataclass(frozen=True, eq=False, kw_only=True)
class Computed(Field):
    """Is decoded by Python, in a dataset too."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ComputedImages(Computed, Images):
    """Holds images or masks that Python reads. With `wanted`, a graph decodes them from files."""

    wanted: PixelFormat | None = None

    def as_file(self, record: Record) -> ImageFile:
        return uncompressed_png(record.of(self)), 1


def fits_png(channels: int | None, dtype: str) -> bool:
    return channels in _PNG_KINDS and dtype in ("uint8", "uint16")


def uncompressed_png(pixels: np.ndarray) -> bytes:
    """Wraps pixels for a graph's decoder, which costs little more than a copy."""
    (height, width, channels), bits = pixels.shape, 8 * pixels.itemsize
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).reshape(height, -1)
    rows = np.pad(rows.view("uint8"), [(0, 0), (1, 0)])  # a 0 says that a row is not filtered
    header = struct.pack(">IIBB3x", width, height, bits, _PNG_KINDS[channels])
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.data, 0), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(png_chunk, chunks))


def needed_for(format: Format, keys: Iterable[str]) -> list[Computed]:
    """Lists the computed fields that a graph needs, to decode the images and these keys."""
    fields = [format[key] for key in ("images", *keys)]
    if any(each.is_derived and each.shape for each in fields):  # masks, painted from the objects
        fields += [format[key] for key in (RUNS, BOXES, BOX_LABELS)]
    return list(dict.fromkeys(_computed_in(fields)))


def _computed_in(parts: Iterable[Any]) -> Iterator[Computed]:
    for part in parts:
        if isinstance(part, Computed):
            yield part
        elif isinstance(part, Field):
            yield from _computed_in(vars(part).values())
