"""Decodes the fields that hold images and class masks in a record's own bytes."""

import contextlib
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs import headers, messages, pixels
from keras_augment.data.codecs.features import Values
from keras_augment.data.codecs.mask_classes import MaskClasses, renumbered
from keras_augment.data.core.fields import Field, Format, Images, Record, Shape
from keras_augment.data.core.index import Size
from keras_augment.data.core.problems import MAX_PIXELS
from keras_augment.libraries import simplejpeg

JPEG, PNG = b"\xff\xd8\xff", b"\x89PN"  # with which such files start
PNG_BITS = 24  # where a PNG states its bit depth
UNDECODABLE = "the image cannot be decoded."
# simplejpeg gives Pillow's pixels in three quarters of the time, but takes only flawless JPEGs. Its
# KeyError is for the chroma sampling 4:4:1, for which it has no name.
_LEFT_TO_PILLOW = ValueError, KeyError


@dataclass(frozen=True)
class PixelFormat:
    """Says which channels and dtype a source decodes its images to, and the largest it takes."""

    channels: int
    dtype: str  # "float32" for TFDS's gray images, whose floats are the pixels of an RGBA PNG
    max_pixels: int
    may_drop_color: bool = False
    may_drop_bits: bool = True
    over_white: bool = True  # whether an image that loses its alpha is first laid over white


def size_of(data: bytes, max_pixels: int) -> Size:
    """Reads an image's size, and refuses the formats that a graph could not decode."""
    if not data.startswith((JPEG, PNG, b"GIF8", b"BM", b"RIFF")):
        raise ValueError("it is not a JPEG, PNG, WebP, GIF or BMP image.")
    if data.startswith(b"BM") and data[28:29] < bytes([24]):
        raise ValueError(
            "it is a palette BMP, which TensorFlow misreads. Pack it with write_tfrecords."
        )
    if data.startswith(PNG):  # which is much quicker than Pillow
        size = int.from_bytes(data[20:24]), int.from_bytes(data[16:20])
        return headers.within_limit(*size, max_pixels)
    with contextlib.suppress(*_LEFT_TO_PILLOW):
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        return headers.within_limit(height, width, max_pixels)
    with headers.opened(data, max_pixels, UNDECODABLE) as image:
        return image.height, image.width


def decoded(data: bytes, wanted: PixelFormat, orientation: int = 1) -> np.ndarray:
    """Decodes an image of a format that `size_of` takes. An animation gives its first frame."""
    if wanted.dtype == "float32":
        return decoded(data, PixelFormat(4, "uint8", wanted.max_pixels)).view("float32")
    if data.startswith(JPEG) and (wanted.channels, wanted.dtype) == (3, "uint8"):
        with contextlib.suppress(*_LEFT_TO_PILLOW):
            height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
            if height * width <= wanted.max_pixels and colors in ("YCbCr", "Gray"):
                return pixels.upright(simplejpeg.decode_jpeg(data), orientation)
    with headers.opened(data, wanted.max_pixels, UNDECODABLE) as image:
        _check_chunks(data)
        header = headers.described(image, orientation)
        keeps_alpha = wanted.channels in (2, 4)
        if not (wanted.over_white or keeps_alpha):
            header = replace(header, has_alpha=False)
        found = pixels.of_opened(image, header, with_alpha=keeps_alpha)
    if wanted.channels < 3 and header.channels > 2 and not wanted.may_drop_color:
        ways = f"{option('channels', 3)}, or {option('channels', 1)}"
        raise ValueError(f"it has colour, but the first records are gray. Pass {ways}.")
    if (wanted.dtype, header.dtype) == ("uint8", "uint16") and not wanted.may_drop_bits:
        both = [option("image_dtype", repr(d), as_typed=d) for d in ("uint16", "uint8")]
        raise ValueError(
            f"it has 16 bits, but the first records have 8. Pass {', or '.join(both)}."
        )
    return pixels.converted(found, wanted.channels, wanted.dtype, over_white=wanted.over_white)


def _check_chunks(data: bytes) -> None:
    """Raises if a PNG is cut off or fails a checksum, since a graph does too and Pillow may not."""
    start, view = 8, memoryview(data)
    while data.startswith(PNG) and data[start + 4 : start + 8] != b"IEND":
        end = start + 8 + int.from_bytes(data[start : start + 4])
        may_be_ignored = data[start + 4 : start + 5].islower()
        checksum = int.from_bytes(data[end : end + 4])
        if not (may_be_ignored or zlib.crc32(view[start + 4 : end]) == checksum) or end + 12 > len(
            data
        ):
            raise ValueError(UNDECODABLE)
        start = end + 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoded(Images):
    """Decodes the bytes of an image file. With several in a record, they are a clip's frames."""

    source: Field
    wanted: PixelFormat
    paired_as: str = ""  # its key, if it must have the size of the main image

    @classmethod
    def of(cls, source: Field, wanted: PixelFormat, **more: Any) -> "Encoded":
        shape = (*source.shape, None, None, wanted.channels)
        return cls(source=source, wanted=wanted, dtype=wanted.dtype, shape=shape, **more)

    def _files(self, record: Record) -> list[bytes]:
        return list(record.of(self.source)) if self.source.shape else [record.of(self.source)]

    def size(self, record: Record) -> Size:
        sizes = {size_of(data, self.wanted.max_pixels) for data in self._files(record)}
        if len(sizes) != 1:
            raise ValueError(
                "the frames of its clip differ in size." if sizes else "its clip has no frame."
            )
        return sizes.pop()

    def decode(self, record: Record) -> np.ndarray:
        size = record.size if self is record.format.images else self.size(record)
        if self.paired_as and size != record.size:
            raise ValueError(f"its {self.paired_as!r} does not have the size of its image.")
        frames = [decoded(data, self.wanted) for data in self._files(record)]
        return np.stack(frames) if self.source.shape else frames[0]

    def undecoded(self, record: Record) -> Any:
        is_one_file = self is record.format.images and not self.source.shape
        return record.of(self.source if is_one_file and self.dtype != "float32" else self)


@dataclass(frozen=True, eq=False, kw_only=True)
class Unencoded(Images):
    """Holds images or clips that are stored as plain numbers."""

    stored_shape: Shape  # as far as it is the same for all
    channels_first: bool = False
    over_white: bool = False

    def stored(self, record: Record) -> np.ndarray:
        raise NotImplementedError

    def size(self, record: Record) -> Size:
        shape = self.stored(record).shape
        return (shape[-2], shape[-1]) if self.channels_first else (shape[-3], shape[-2])

    def decode(self, record: Record) -> np.ndarray:
        stored = self.stored(record)
        stored = np.moveaxis(stored, -3, -1) if self.channels_first else stored
        return pixels.converted(stored, self.shape[-1], None, over_white=self.over_white)


@dataclass(frozen=True, eq=False, kw_only=True)
class Raw(Unencoded):
    """Reads pixels from bytes, or from lists of numbers. Several lists are a band each."""

    sources: tuple[Field, ...]
    sides: tuple[int | Values, ...]
    stated_shape: Values | None = None  # which holds the height and the width among its three

    def stored(self, record: Record) -> np.ndarray:
        sides = [int(record.of(side)) if isinstance(side, Field) else side for side in self.sides]
        if self.stated_shape:
            axes = slice(1, 3) if self.channels_first else slice(0, 2)
            sides[axes] = record.of(self.stated_shape)[axes].tolist()
        shape, parts = [max(side, 0) for side in sides], list(map(record.of, self.sources))
        if isinstance(parts[0], bytes):
            if len(parts[0]) != (needed := math.prod(shape) * np.dtype(self.dtype).itemsize):
                raise ValueError(
                    f"the raw image has {len(parts[0])} bytes, but {'x'.join(map(str, sides))} "
                    f"{self.dtype} needs {needed} bytes. Check {option('image_shape')} and "
                    f"{option('image_dtype')}."
                )
            return np.frombuffer(parts[0], self.dtype).reshape(shape)
        for source, part in zip(self.sources, parts, strict=True):
            if len(part) != (needed := math.prod(shape) // len(parts)):
                name = f"the band {vars(source)['key']!r}" if len(parts) > 1 else "the image"
                raise ValueError(
                    f"{name} has {len(part)} values, but {option('image_shape')} needs {needed}."
                )
        return np.concatenate(parts).astype(self.dtype).reshape(shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Serialized(Unencoded):
    """Reads pixels from the output of `tf.io.serialize_tensor`."""

    source: Field
    rank: int

    def stored(self, record: Record) -> np.ndarray:
        tensor = messages.tensor_in(record.of(self.source))
        if tensor is None or tensor.dtype != self.dtype:
            raise ValueError(f"its image is not a serialized tensor of {self.dtype}.")
        image, axis = np.atleast_3d(tensor), 0 if self.channels_first else 2
        if tensor.ndim != self.rank or image.shape[axis] != self.stored_shape[axis]:
            raise ValueError("its image has other axes or channels than the first records'.")
        return image


@dataclass(frozen=True, eq=False, kw_only=True)
class Masks(Images):
    """Decodes the bytes of a PNG to classes."""

    source: Field
    stored_dtype: str  # which holds the files' values
    classes: MaskClasses | None = None
    table: list[int] | None = None  # the new number of each class. Values beyond it stay
    shape: Shape = (None, None, 1)

    def decode(self, record: Record) -> np.ndarray:
        classes = decoded_mask(record.of(self.source), record.size, self.stored_dtype, self.classes)
        return (renumbered(classes, self.table) if self.table else classes).astype(self.dtype)


def decoded_mask(
    data: bytes, size: Size, dtype: str, table: MaskClasses | None = None
) -> np.ndarray:
    """Decodes the PNG mask of an image of this size. `dtype` must hold the stored values."""
    if not data.startswith(PNG):
        raise ValueError("its mask is missing or not a PNG.")
    if (own := size_of(data, 2**64)) != size:
        raise ValueError("its mask is {}x{}, but its image {}x{}.".format(*own, *size))
    if dtype == "uint8" and data[PNG_BITS : PNG_BITS + 1] > bytes([8]):
        raise ValueError("its mask has 16 bits, but the first ones have 8. Save them all alike.")
    with headers.opened(data, math.prod(size), "its mask cannot be decoded.") as image:
        _check_chunks(data)
        as_colors = bool(table and table.by_color)
        header = replace(headers.described(image), has_alpha=False)
        found = pixels.of_opened(image, header, as_indices=not as_colors)
    stored = pixels.as_mask(found, header, as_colors=as_colors)
    return table(stored) if table else stored


def with_pixels(format: Format, targets: Mapping[str, str]) -> Format:
    """Returns a format that decodes those of a pipeline's `targets` that hold image files."""
    images, channels = format.images, format.images.shape[-1] or 0
    wanted = PixelFormat(channels, images.dtype, MAX_PIXELS, may_drop_color=True)
    fields: dict[str, Field] = {}
    for name in targets.keys() & {key for key in format.usual if format[key].dtype == "string"}:
        is_mask, source = targets[name] == "mask", format[name]
        is_image = targets[name] == "image" and images.dtype in ("uint8", "uint16") and channels < 5
        if source.shape or not (is_mask or is_image):
            raise ValueError(
                f"`targets` names {name!r}, which holds bytes. If they are an image file, open "
                f"the source with {option('image_features', [name])}."
            )
        as_image = Encoded.of(source, wanted, paired_as=name)
        fields[name] = (
            Masks(source=source, dtype="int32", stored_dtype="int32") if is_mask else as_image
        )
    return replace(format, fields=format.fields | fields) if fields else format
