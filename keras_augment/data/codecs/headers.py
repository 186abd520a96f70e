"""Reads what an image file says of itself, without decoding it."""

import contextlib
import functools
import io
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from PIL import Image

from keras_augment.arguments import option
from keras_augment.data.files import foreign
from keras_augment.data.files.paths import is_zipped, local
from keras_augment.data.files.zips import ZipError
from keras_augment.libraries import simplejpeg

# The dtypes that an image may have.
DTYPES = ("uint8", "uint16", "int16", "int32", "float16", "float32", "float64")

_ORIENTATION = 0x0112
_TIFF_SUBFILE, _TIFF_BITS, _TIFF_COLORS, _TIFF_NOTES, _TIFF_BANDS = 254, 258, 262, 270, 277
_PNG_ORIENTING = re.compile(rb"eXIf|(tEX|zTX|iTX)t(exif|Raw profile type exif|XML:com.adobe.xmp)")
_JPEG_HEAD_BYTES = 2**13
_JPEG_EXIF_OR_XMP = b"\xff\xe1"  # the marker of either
_JPEG_USUAL_FRAME = re.compile(rb"\xff[\xc0\xc2]\x00[\x0b\x11]\x08")  # 1 or 3 channels of 8 bits
_CHANNELS = {"1": 1, "L": 1, "I": 1, "I;16": 1, "I;16B": 1, "F": 1, "LA": 2, "RGBA": 4, "PA": 4}
_limit_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Header:
    """Describes an encoded image: its format, size and type of pixels."""

    format: str
    height: int  # as stored
    width: int
    channels: int
    dtype: str
    orientation: int
    plain: bool  # whether TensorFlow decodes it to the same pixels as Pillow
    gray_step: float = 1  # by which Pillow stretches the levels of a gray image under 8 bits
    loses_bits: bool = False  # whether Pillow reads it with fewer than it has
    loses_bands: bool = False
    has_pages: bool = False
    has_alpha: bool = False  # as its last channel, or as one colour that stands for transparent

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


class Limits(NamedTuple):
    """Holds the largest image that a source takes, and the conversions that were asked for."""

    max_pixels: int
    channels: int | None
    dtype: str | None


def within_limit(height: int, width: int, max_pixels: int) -> tuple[int, int]:
    if height * width > max_pixels:
        raise _Refused(
            f"the image has {height}x{width} pixels, above {option('max_pixels', max_pixels)}. "
            "Raise that if it is right."
        )
    return height, width


@contextlib.contextmanager
def opened(source: bytes | Path, max_pixels: int, cause: str = "") -> Iterator[Image.Image]:
    """Opens an image with Pillow. Any failure becomes a ValueError, with this cause or its own."""
    try:
        # Given a path, Pillow maps an uncompressed TIFF to memory, and scrambles a turned one.
        with as_file(source) as file, _without_limit(file) as image:
            within_limit(image.height, image.width, max_pixels)
            yield image
    except _Refused:
        raise
    except ZipError as error:
        raise ValueError(error.cause) from None
    except Image.UnidentifiedImageError:
        cause = cause or foreign.cause_for(head_of(source)) or ""
        raise ValueError(cause or "it is not an image in a format that Pillow reads.") from None
    except Exception as error:  # Pillow's decoders raise many types
        raise ValueError(cause or f"the image cannot be decoded ({error}).") from None


def _without_limit(file: BinaryIO) -> Image.Image:
    with _limit_lock:  # the caller's limit stands in for Pillow's
        default, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(file)
        finally:
            Image.MAX_IMAGE_PIXELS = default


def as_file(source: bytes | Path) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def head_of(source: bytes | Path) -> bytes:
    with as_file(source) as file:
        return file.read(foreign.HEAD_BYTES)


class _Refused(ValueError):
    """Marks an error that already has its message, which `opened` lets through."""


def probe(source: bytes | Path, max_pixels: int) -> Header:
    with opened(source, max_pixels) as image:
        header = described(image)  # before `_png_exif`, which may decode it
        turn = (_png_exif(image) if image.format == "PNG" else image.getexif()).get(_ORIENTATION)
        is_turned = turn in range(2, 9) and image.format != "TIFF"  # which Pillow turns by itself
        return replace(header, orientation=int(turn or 1)) if is_turned else header


def of_plain_jpeg(path: str, max_pixels: int) -> Header | None:
    """Does `probe` several times as fast for the most usual kind of file. Returns None for others.

    That is a gray or colour JPEG of 8 bits, with nothing that could turn it.
    """
    if not path.lower().endswith((".jpg", ".jpeg")):
        return None
    try:
        with local(path).open("rb") if is_zipped(path) else open(path, "rb", buffering=0) as file:
            head = file.read(_JPEG_HEAD_BYTES)
        # This fails unless all that precedes the pixels is in the head.
        height, width, colors, _ = simplejpeg.decode_jpeg_header(head)
    except (OSError, ValueError, KeyError):  # the last is for a subsampling that it has no name for
        return None
    if _JPEG_EXIF_OR_XMP in head or not _JPEG_USUAL_FRAME.search(head):
        return None
    is_taken = colors in ("Gray", "YCbCr") and 0 < height * width <= max_pixels
    return _jpeg_header(height, width, 1 if colors == "Gray" else 3) if is_taken else None


@functools.lru_cache(4096)  # so that images of one size share a header
def _jpeg_header(height: int, width: int, channels: int) -> Header:
    return Header("JPEG", height, width, channels, "uint8", 1, True)


def described(image: Any, orientation: int = 1) -> Header:
    """Returns the header of an image that has been opened, but not yet decoded."""
    kind = "JPEG" if image.format == "MPO" else str(image.format)
    channels, dtype = _CHANNELS.get(image.mode, 3), "uint8"
    if image.mode == "P" and "transparency" in image.info:
        channels = 4
    if image.mode.startswith("I;16"):
        dtype = "uint16"
    elif image.mode in ("I", "F"):
        dtype = "int32" if image.mode == "I" else "float32"
    if kind == "PNG" and image.tile and ";16" in (stored_mode := image.tile[0].args):
        channels, dtype = 2 if stored_mode.startswith("LA") else channels, "uint16"
    losses = *_losses(image, dtype), kind == "TIFF" and _has_pages(image)
    plain = (
        kind == "PNG"
        or (kind == "JPEG" and image.mode != "CMYK")
        or (kind == "WEBP" and not getattr(image, "is_animated", False))
    )
    facts = kind, image.height, image.width, channels, dtype, orientation, plain
    return Header(*facts, *losses, channels in (2, 4) or "transparency" in image.info)


def _png_exif(image: Any) -> Image.Exif:
    """Returns a PNG's EXIF data, and decodes the file only if such data follows its pixels."""
    pixels_start = image.tile[0].offset - 8 if image.tile else 8
    image.fp.seek(pixels_start)
    while len(chunk := image.fp.read(32)) >= 8:
        if _PNG_ORIENTING.match(chunk, 4):
            image.load()
            break
        image.fp.seek(int.from_bytes(chunk[:4], "big") + 12 - len(chunk), io.SEEK_CUR)
    return Image.Image.getexif(image)


def _losses(image: Any, dtype: str) -> tuple[float, bool, bool]:
    """Returns the `gray_step`, `loses_bits` and `loses_bands` of a `Header`."""
    top, loses_bands = 255, False
    arguments = image.tile[0].args if getattr(image, "tile", None) else ""
    if image.format == "TIFF":
        top = 2 ** max(image.tag_v2.get(_TIFF_BITS, (1,))) - 1
        loses_bands = image.tag_v2.get(_TIFF_BANDS, 1) > len(image.getbands())
    elif image.format == "PPM" and isinstance(arguments, tuple) and image.mode != "F":
        top = arguments[-1]
    elif image.format == "PNG":
        top = {"L;2": 3, "L;4": 15}.get(arguments, 255)
    step = 255 / top if image.mode == "L" and top < 255 else 1
    return step, top > 255 and dtype == "uint8", loses_bands


def _has_pages(tiff: Any) -> bool:
    """Returns whether a TIFF has several pages, not counting thumbnails, overviews and masks."""
    if re.search(r"^images=(?!1$)", str(tiff.tag_v2.get(_TIFF_NOTES)), re.M):
        return True  # ImageJ may leave out the headers of all pages but the first
    size, found = tiff.size, False
    for page in range(1, tiff.n_frames):
        tiff.seek(page)
        is_smaller = tiff.width < size[0] and tiff.height < size[1]
        if found := not (is_smaller or tiff.tag_v2.get(_TIFF_SUBFILE, 0) & 0b101):
            break
    tiff.seek(0)
    return found


def require_opened_whole(image: Any) -> None:
    """Does `require_whole` for an image that the user has opened, at a page of their choice."""
    dtype = "uint16" if image.mode[0] in "IF" else "uint8"
    facts = str(image.format), image.height, image.width, len(image.getbands()), dtype, 1, False
    require_whole(Header(*facts, *_losses(image, dtype)))
    if image.format == "TIFF":
        if is_left_inverted(image):
            raise ValueError("its white is zero, which Pillow misreads at 16 bits. Pass its path.")
        path, image.filename = image.filename, ""  # see `opened`
        image.load()
        image.filename = path


def is_left_inverted(image: Any) -> bool:
    """Returns whether it is a TIFF in which white is zero. Pillow mends only those of 8 bits."""
    return image.mode.startswith("I;16") and getattr(image, "tag_v2", {}).get(_TIFF_COLORS) == 0


def require_whole(header: Header, channels: int | None = None, dtype: str | None = None) -> None:
    """Raises if Pillow would drop data from the file, unless that conversion was asked for."""
    to_keep = "load the file with a library such as tifffile, and pass arrays to write_tfrecords"
    if header.has_pages:
        raise ValueError(
            f"it has several pages, of which only one would be read. Split it, or {to_keep}."
        )
    if header.loses_bands and (channels is None or channels > header.channels):
        raise ValueError(
            f"it has more than the {header.channels} bands that would be read. Have the source "
            f"drop the others with {option('channels', header.channels)}, or {to_keep}."
        )
    if header.loses_bits and dtype != "uint8":
        raise ValueError(
            "it has more than the 8 bits that would be read. Have the source drop the others "
            f"with {option('image_dtype', repr('uint8'), as_typed='uint8')}, or {to_keep}."
        )


def common_channels(counts: Sequence[int]) -> int:
    """Returns the images' number of channels if they agree, and else 3."""
    return counts[0] if len(set(counts)) == 1 else 3


def common_dtype(dtypes: Iterable[str]) -> str:
    """Returns the images' dtype if they agree, and else uint16, which holds 8 bits as well."""
    distinct = set(dtypes)
    return distinct.pop() if len(distinct) == 1 else "uint16" if distinct else "uint8"
