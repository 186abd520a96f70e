"""Encodes one record's image and mask to the bytes that are stored. This runs in workers."""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs import bands, headers, pixels, resizing
from keras_augment.data.codecs.mask_classes import renumbered
from keras_augment.data.codecs.pixels import PictureFile
from keras_augment.data.files.contents import contents
from keras_augment.data.formats.tfrecord import schema as keys

Picture = bytes | pixels.PictureFile | OSError | np.ndarray  # OSError: its file could not be read


class Undecodable(ValueError):
    """Is raised for an image or mask that cannot be read, and not for a mistake in the call."""


@dataclass(frozen=True)
class Encoding:
    """Says how all the images of one set are to be stored."""

    kind: str | None  # "jpeg", "png" or "raw". None keeps what can be kept
    resize: resizing.Resize
    max_pixels: int
    channels: int | None = None  # with `dtype`, what the images' source converts them to
    dtype: str | None = None
    from_records: bool = False  # whether they come from TFRecords, where EXIF tags are ignored
    mask_table: list[int] | None = None  # the new number of each class in the masks


@dataclass(frozen=True)
class Encoded:
    """Holds the features of one image and its mask, and the facts that the manifest needs."""

    values: dict[str, Any]
    size_before: tuple[int, int]
    size: tuple[int, int]
    channels: int
    dtype: str
    mask_is_wide: bool = False


def encode(image: Picture, mask: Picture | None, how: Encoding) -> Encoded:
    encoded = _encode_image(image, how)
    if mask is None:
        return encoded
    classes = _classes_of(mask, encoded.size_before, how)
    if how.mask_table:
        classes = renumbered(classes, how.mask_table)
    wide = bool(classes.max() > 255)
    classes = resizing.resized_mask(classes.astype("uint16" if wide else "uint8"), encoded.size)
    values = {keys.MASK: pixels.as_png(classes), keys.MASK_FORMAT: "png"}
    return replace(encoded, values=encoded.values | values, mask_is_wide=wide)


def _load(
    file: bytes | pixels.PictureFile | OSError, how: Encoding, *, is_mask: bool
) -> tuple[bytes, headers.Header, np.ndarray]:
    try:
        if isinstance(file, OSError):
            raise file
        data = file if isinstance(file, bytes) else contents(file.path)
        asked = (None, None) if is_mask else (how.channels, how.dtype)
        known = None if isinstance(file, bytes) else file.header
        if known and known.format == bands.FORMAT:
            header = bands.probe(data, how.max_pixels)
        else:
            header = bands.whole_header(data, headers.Limits(how.max_pixels, *asked))
        if known:  # its source may ignore the EXIF tag, to match the annotations
            header = replace(header, orientation=known.orientation)
        elif how.from_records:
            header = replace(header, orientation=1, plain=header.plain or header.format == "JPEG")
        if is_mask:
            return data, header, pixels.mask_pixels(data, header, getattr(file, "classes", None))
        return data, header, pixels.upright_pixels(data, header)
    except (OSError, ValueError) as error:
        raise Undecodable(f"its mask: {error}" if is_mask else str(error)) from None


def _encode_image(image: Picture, how: Encoding) -> Encoded:
    if isinstance(image, np.ndarray):
        data, header, given = b"", None, np.atleast_3d(image) if image.ndim > 1 else image
    else:
        data, header, given = _load(image, how, is_mask=False)
    if given.ndim not in (3, 4) or not given.size or given.dtype.name not in headers.DTYPES:
        raise ValueError(
            "an image must be a file, or an array (height, width, channels) or a clip of those, "
            f"with a dtype among {headers.DTYPES}. Received {given.dtype} of shape {given.shape}."
        )
    before = given.shape[-3], given.shape[-2]
    size = resizing.new_size(*before, how.resize)
    over_white = header is None or header.has_alpha  # a TIFF's fourth band may be infrared
    array = pixels.converted(given, how.channels, how.dtype, over_white=over_white)
    array = resizing.resized_image(array, size)

    # A file keeps its bytes if reading can make the conversion. It adds channels, but drops none.
    came_as = header.format.lower() if header and header.plain else None
    may_stay = size == before and array.shape[-1] >= given.shape[-1] and how.kind in (None, came_as)
    if header and may_stay and came_as in ("jpeg", "png") and header.orientation == 1:
        kind = came_as
    elif header and may_stay and came_as == "jpeg":
        kind, data = came_as, pixels.upright_jpeg(data, header)
    else:
        lossy = came_as == "jpeg" and size != before and _fits("jpeg", array)
        kind = how.kind or ("jpeg" if lossy else "png" if _fits("png", array) else "raw")
        data = _stored_as(kind, array)

    values: dict[str, Any] = {keys.IMAGE: data, keys.FORMAT: kind}
    values |= dict(zip((keys.HEIGHT, keys.WIDTH, keys.CHANNELS), array.shape[-3:], strict=True))
    if kind == "raw":
        values[keys.DTYPE] = array.dtype.name
    if array.ndim == 4:
        values[keys.FRAMES] = len(array)
    return Encoded(values, before, size, array.shape[-1], array.dtype.name)


def _fits(kind: str, array: np.ndarray) -> bool:
    if kind == "jpeg":
        return array.ndim == 3 and array.shape[2] in (1, 3) and array.dtype.name == "uint8"
    return array.ndim == 3 and array.shape[2] <= 4 and array.dtype.name in ("uint8", "uint16")


def _stored_as(kind: str, array: np.ndarray) -> bytes:
    if kind == "raw":
        return array.tobytes()
    if not _fits(kind, array):
        raise ValueError(
            f"{kind.upper()} cannot hold {array.dtype} of shape {array.shape}. "
            f"Leave {option('encoding')} out, or pass 'raw'."
        )
    return pixels.as_png(array) if kind == "png" else pixels.as_jpeg(array)


def _classes_of(mask: Picture, size: tuple[int, int], how: Encoding) -> np.ndarray:
    classes = (
        np.atleast_3d(mask) if isinstance(mask, np.ndarray) else _load(mask, how, is_mask=True)[2]
    )
    if classes.shape[1:3] == size and classes.shape != (*size, 1):
        raise ValueError("a mask for each frame needs a key of your own, declared in `targets`.")
    if classes.shape != (*size, 1):
        raise Undecodable(f"its mask has shape {classes.shape}, but the image needs {(*size, 1)}.")
    return pixels.checked_classes(classes)


def is_mere_copy(image: Picture, mask: Picture | None, how: Encoding) -> bool:
    """Returns whether `encode` only copies the pixels, which is quicker than sending them away."""
    return isinstance(image, np.ndarray) and mask is None and how.kind == "raw" and not how.resize


def images_per_chunk(image: Picture) -> int:
    """Returns how many images like this one a worker is to get at a time."""
    if isinstance(image, PictureFile):
        values = 3 * math.prod(image.header.upright_size)
    else:  # a file holds about a tenth of its image's bytes
        values = 10 * len(image) if isinstance(image, bytes) else np.size(cast(Any, image))
    return min(2**23 // max(values, 1) + 1, 200)
