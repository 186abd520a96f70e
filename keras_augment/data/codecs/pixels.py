"""Decodes, converts and encodes images with Pillow, outside the training path.

The writer's workers run this, so it imports TensorFlow only for what Pillow cannot do.
"""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin

from keras_augment.data.codecs import bands
from keras_augment.data.codecs.headers import Header, is_left_inverted, opened
from keras_augment.data.codecs.mask_classes import MaskClasses

COLOR_MASK = (
    "the mask holds colours rather than class indices. Give ImageFolderSource the class of each "
    "colour as `mask_classes`, or save it as a gray or palette PNG."
)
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
    name: str = ""  # of an image


def _pillow_holds(channels: int, dtype: str) -> bool:
    return dtype == "uint8" or channels == 1


def _image_of(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def upright_pixels(source: bytes | Path, header: Header, *, as_indices: bool = False) -> np.ndarray:
    """Decodes to (height, width, channels). With `as_indices`, values stay as they are stored."""
    if header.format == bands.FORMAT:
        return _upright(bands.stored_pixels(source, header), header.orientation)
    with opened(source, header.height * header.width) as image:
        pixels = _decoded(source, image, header, as_indices)
        if as_indices:
            return pixels
        if is_left_inverted(image):
            return ~pixels
        if header.has_alpha and header.channels in (1, 3):  # one colour stands for transparent
            clear = np.multiply(image.info["transparency"], header.gray_step)
            white = np.iinfo(pixels.dtype).max
            return np.where((pixels == clear).all(-1, keepdims=True), white, pixels)
        return pixels


def _decoded(
    source: bytes | Path, image: Image.Image, header: Header, as_indices: bool
) -> np.ndarray:
    if header.format == "PNG" and not _pillow_holds(header.channels, header.dtype):
        from keras_augment.data.lazy import tf

        data = source if isinstance(source, bytes) else source.read_bytes()
        pixels = tf.io.decode_png(data, header.channels * (header.channels > 2), tf.uint16)
        return _upright(pixels.numpy(), header.orientation)
    turned = ImageOps.exif_transpose(image) if header.orientation > 1 else image
    if header.dtype == "uint8" and not (as_indices and turned.mode in ("P", "1")):
        mode = _MODES[header.channels]
        turned = turned if turned.mode == mode else turned.convert(mode)
    return np.atleast_3d(np.asarray(turned).astype(header.dtype, copy=False))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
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
    if as_colors:
        colors = upright_pixels(source, replace(header, has_alpha=False))
        return converted(colors, 3, "uint8", over_white=False)
    pixels = upright_pixels(source, header, as_indices=True)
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
    if dtype not in (None, pixels.dtype.name):
        pixels = (
            (pixels >> 8).astype("uint8") if dtype == "uint8" else pixels.astype("uint16") * 257
        )
    if channels is None or channels == pixels.shape[-1]:
        return pixels
    if pixels.dtype == "uint8":
        image = _image_of(pixels)
        if over_white and image.mode[-1] == "A" and channels in (1, 3):
            ground = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(ground, image.convert("RGBA"))
        return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))
    from keras_augment.data.tfdata.decoders.channels import tf, to_channels

    return np.asarray(to_channels(tf.constant(pixels), channels, over_white=over_white))


def as_png(pixels: np.ndarray, *, quickly: bool = False) -> bytes:
    if _pillow_holds(pixels.shape[2], pixels.dtype.name):
        return _saved(pixels, "PNG", compress_level=1 if quickly else 6)
    from keras_augment.data.lazy import tf

    return bytes(tf.io.encode_png(pixels).numpy())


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
