"""Decodes, converts and encodes images with Pillow."""

import io
import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin

from keras_augment.data.codecs import bands
from keras_augment.data.codecs.headers import Header, is_left_inverted, opened
from keras_augment.data.codecs.mask_classes import MaskClasses

COLOR_MASK = (
    "the mask holds colours rather than class indices. Give ImageFolderSource the class of each "
    "colour as `mask_classes`, or save it as a gray or palette PNG."
)
GRAY_WEIGHTS = np.array([19595, 38470, 7471]) / 65536  # as in Pillow
_JPEG_QUALITY = 95
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class ColorMaskError(ValueError):
    """Is raised for a mask that holds colours where class indices are expected."""


@dataclass(frozen=True)
class PictureFile:
    """Names an image or a mask on disk, and says how its source reads it."""

    path: str
    header: Header
    classes: MaskClasses | None = None  # of a mask


def _pillow_holds(channels: int, dtype: str) -> bool:
    return dtype == "uint8" or channels == 1


def _image_of(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def upright_pixels(source: bytes | Path, header: Header, *, as_indices: bool = False) -> np.ndarray:
    """Decodes to (height, width, channels). With `as_indices`, values stay as they are stored."""
    if header.format == bands.FORMAT:
        return upright(bands.stored_pixels(source, header), header.orientation)
    with opened(source, header.height * header.width) as image:
        return of_opened(image, header, as_indices=as_indices)


def of_opened(
    image: Any, header: Header, *, as_indices: bool = False, with_alpha: bool = False
) -> np.ndarray:
    """A colour that stands for transparent becomes white, or `with_alpha`, an alpha channel."""
    if header.format == "PNG" and not _pillow_holds(header.channels, header.dtype):
        pixels = upright(_deep_png(image), header.orientation)
    else:
        turned = ImageOps.exif_transpose(image) if header.orientation > 1 else image
        if header.dtype == "uint8" and not (as_indices and turned.mode in ("P", "1")):
            mode = _MODES[header.channels]
            turned = turned if turned.mode == mode else turned.convert(mode)
        pixels = np.atleast_3d(np.asarray(turned).astype(header.dtype, copy=False))
    if not as_indices and is_left_inverted(image):
        return ~pixels
    if as_indices or not header.has_alpha or header.channels in (2, 4):
        return pixels
    white = pixels.dtype.type(np.iinfo(pixels.dtype).max)
    shows = (pixels != np.multiply(image.info["transparency"], header.gray_step)).any(-1)[..., None]
    return np.dstack([pixels, shows * white]) if with_alpha else np.where(shows, pixels, white)


def _deep_png(image: Any) -> np.ndarray:
    """Decodes a PNG of 16-bit colour, of which Pillow keeps only each sample's first byte.

    Told that the bytes are in the other order, it keeps the second.
    """
    file, (tile,) = image.fp, image.tile

    def read_as(mode: str) -> np.ndarray:
        file.seek(0)
        again: Any = PngImagePlugin.PngImageFile(file)
        again.tile = [tile._replace(args=mode)]
        return np.asarray(again).astype("uint16")

    if tile.args.startswith("LA"):  # whose four bytes fit into RGBA
        return read_as("RGBA")[..., ::2] << 8 | read_as("RGBA")[..., 1::2]
    return read_as(tile.args) << 8 | read_as(tile.args[:-1] + "L")


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return pixels[
        :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1
    ]


def mask_pixels(
    source: bytes | Path, header: Header, table: MaskClasses | None = None
) -> np.ndarray:
    """Decodes a mask to class indices, as (height, width, 1)."""
    stored = stored_mask(source, header, as_colors=bool(table and table.by_color))
    return table(stored) if table else stored


def stored_mask(source: bytes | Path, header: Header, *, as_colors: bool) -> np.ndarray:
    """Decodes a mask to its stored values, as (height, width, 1), or to 8-bit RGB colours."""
    if header.format == "JPEG":
        raise ValueError("the mask is a JPEG, whose compression changes classes. Save it as PNG.")
    pixels = upright_pixels(source, replace(header, has_alpha=False), as_indices=not as_colors)
    return as_mask(pixels, header, as_colors=as_colors)


def as_mask(pixels: np.ndarray, header: Header, *, as_colors: bool) -> np.ndarray:
    if as_colors:
        return converted(pixels, 3, "uint8", over_white=False)
    if pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any():
        raise ColorMaskError(COLOR_MASK)
    classes = pixels[..., :1]
    if header.gray_step != 1:
        return np.round(classes / header.gray_step).astype("uint8")
    return checked_classes(classes)


def checked_classes(mask: np.ndarray) -> np.ndarray:
    if mask.dtype not in ("uint8", "uint16") and (mask != mask.astype("uint16")).any():
        raise ValueError("a mask must hold whole numbers from 0 to 65535.")
    return mask


def converted(
    pixels: np.ndarray, channels: int | None, dtype: str | None, *, over_white: bool = True
) -> np.ndarray:
    """Converts pixels to these channels and this dtype, as a source would. None keeps either."""
    if dtype and pixels.dtype != dtype:
        pixels = (
            (pixels >> 8).astype("uint8") if dtype == "uint8" else pixels.astype("uint16") * 257
        )
    if channels is None or channels == pixels.shape[-1]:
        return pixels
    stored, is_float = pixels.shape[-1], pixels.dtype.kind == "f"
    white = 1 if is_float else np.iinfo(pixels.dtype).max
    color = pixels[..., : 3 if stored > 2 else 1]
    alpha = pixels[..., -1:] if stored in (2, 4) else np.full_like(pixels[..., :1], white)
    if over_white and stored in (2, 4) and channels in (1, 3) and pixels.dtype.kind == "u":
        darkness = ((white - color).astype("uint32") * alpha + white // 2) // white
        color = (white - darkness).astype(pixels.dtype)
    if channels > 2 and stored < 3:
        color = np.repeat(color, 3, -1)
    elif channels < 3 and stored > 2:
        color = (color @ GRAY_WEIGHTS + 0.5 * (not is_float)).astype(pixels.dtype)[..., None]
    return color if channels in (1, 3) else np.concatenate([color, alpha], -1)


def as_png(pixels: np.ndarray, *, quickly: bool = False) -> bytes:
    level, (height, width, channels) = 1 if quickly else 6, pixels.shape
    if _pillow_holds(channels, pixels.dtype.name):
        return _saved(pixels, "PNG", compress_level=level)
    # Pillow cannot write 16-bit colour. The 2 before each row says that it is a difference.
    rows = np.ascontiguousarray(pixels, ">u2").view("uint8").reshape(height, -1)
    rows = np.pad(np.diff(rows, axis=0, prepend=np.uint8(0)), [(0, 0), (1, 0)], constant_values=2)
    header = struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[channels])
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes(), level), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(png_chunk, chunks))


def png_chunk(named: bytes) -> bytes:
    return struct.pack(">I", len(named) - 4) + named + struct.pack(">I", zlib.crc32(named))


def as_jpeg(pixels: np.ndarray) -> bytes:
    return _saved(pixels, "JPEG", quality=_JPEG_QUALITY)


def upright_jpeg(data: bytes, header: Header) -> bytes:
    """Applies a JPEG's EXIF orientation, and compresses it again as strongly as before."""
    with opened(data, header.height * header.width) as image:
        tables, chroma = cast(Any, image).quantization, JpegImagePlugin.get_sampling(image)
        if header.orientation > 4:  # rows and columns change places
            tables = {n: np.reshape(t, (8, 8)).T.ravel().tolist() for n, t in tables.items()}
            chroma = 0 if chroma == 1 else chroma  # Pillow cannot halve only the rows
        pixels = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    return _saved(pixels, "JPEG", qtables=tables, subsampling=chroma, optimize=True)


def _saved(pixels: np.ndarray, kind: str, **options: Any) -> bytes:
    saved = io.BytesIO()
    _image_of(pixels).save(saved, kind, **options)
    return saved.getvalue()
