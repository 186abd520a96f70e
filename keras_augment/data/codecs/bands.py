"""Reads the TIFFs that Pillow cannot read whole, such as multispectral ones, with tifffile."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs import headers
from keras_augment.data.files.zips import ZipError
from keras_augment.libraries import imagecodecs, tifffile

FORMAT = "BANDS"  # in the `Header` of such a file

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION = 0x0112
_WHITE_IS_ZERO, _GRAY, _RGB = 0, 1, 2  # photometric interpretations
_ALPHAS = (1, 2)  # the kinds of extra sample that are not further bands


def whole_header(source: bytes | Path, limits: headers.Limits) -> headers.Header:
    """Returns Pillow's header, or tifffile's where Pillow would drop data that is wanted."""
    try:
        header = headers.probe(source, limits.max_pixels)
        headers.require_whole(header, limits.channels, limits.dtype)
    except ValueError:
        with contextlib.suppress(OSError, ZipError):
            if headers.head_of(source).startswith(_SIGNATURES):
                return probe(source, limits.max_pixels)
        raise
    return header


def probe(source: bytes | Path, max_pixels: int) -> headers.Header:
    with _opened(source) as series:
        shape, axes, page = series.shape, series.axes, series.keyframe
        dtype = series.dtype.name.replace("int8", "int16", series.dtype.kind == "i")
        band_axis, orientation = _band_axis(series), page.tags.valueof(_ORIENTATION, 1)
        # These fail for a missing decoder now, and not within an epoch, which might skip the file.
        _ = (
            tifffile.TIFF.DECOMPRESSORS[page.compression],
            tifffile.TIFF.UNPREDICTORS[page.predictor],
        )
    if len(shape) > 2 and band_axis is None:
        raise ValueError(
            f"it has several pages (the axes {axes}, of shape {shape}), which could be bands, "
            "frames or slices. Split it, or load it with tifffile and pass arrays to "
            "write_tfrecords."
        )
    can_invert = page.photometric == _WHITE_IS_ZERO and len(shape) == 2 and dtype[0] == "u"
    if dtype not in headers.DTYPES or not (page.photometric in (_GRAY, _RGB) or can_invert):
        raise ValueError(
            f"its pixels are {dtype} in the colour space {page.photometric!r}. Save it as gray or "
            f"RGB, with a dtype among {headers.DTYPES}."
        )
    height, width = (side for axis, side in enumerate(shape) if axis != band_axis)
    bands = 1 if band_axis is None else shape[band_axis]
    headers.within_limit(height, width, max_pixels)
    if height * width * bands > 4 * max_pixels:
        raise ValueError(
            f"it has {bands} bands of {height}x{width} pixels, which is above four bands of "
            f"{option('max_pixels', max_pixels)}. Raise that if it is right."
        )
    turn = int(orientation) if orientation in range(1, 9) else 1
    has_alpha = any(kind in _ALPHAS for kind in page.extrasamples)
    return headers.Header(FORMAT, height, width, bands, dtype, turn, False, has_alpha=has_alpha)


def stored_pixels(source: bytes | Path, header: headers.Header) -> np.ndarray:
    """Returns the pixels as (height, width, bands), not yet turned upright."""
    with _opened(source) as series:
        pixels, axis = series.asarray(), _band_axis(series)
        if series.keyframe.photometric == _WHITE_IS_ZERO:
            pixels = 2**series.keyframe.bitspersample - 1 - pixels
    pixels = pixels[..., None] if axis is None else np.moveaxis(pixels, axis, -1)
    return np.ascontiguousarray(pixels, header.dtype)


def _band_axis(series: Any) -> int | None:
    if series.axes in ("SYX", "CYX", "YXS", "YXC"):
        return 0 if series.axes[0] != "Y" else 2
    # tifffile saves a plain (height, width, bands) array as a page for each row of pixels.
    is_array = series.kind == "shaped" and series.axes == "QYX"
    return 2 if is_array and series.shape[2] < min(series.shape[:2]) else None


@contextlib.contextmanager
def _opened(source: bytes | Path) -> Iterator[Any]:
    """Opens the file's one image. Any failure becomes a ValueError that gives the cause."""
    tifffile.require()  # whose absence is no damage
    try:
        with headers.as_file(source) as stream, tifffile.TiffFile(stream) as file:
            first, *others = file.series
            full = [s for s in others if s.keyframe.shape[:2] == first.keyframe.shape[:2]]
            if all(series.keyframe.is_mask for series in full):  # the rest are thumbnails
                yield first
                return
    except Exception as error:  # its decoders raise many types
        if "imagecodecs" in str(error):
            imagecodecs.require()  # whose absence is no damage either
        raise ValueError(f"the image cannot be decoded ({error}).") from None
    raise ValueError(
        "it has several pages, of which only one would be read. Split it, or load it with "
        "tifffile and pass arrays to write_tfrecords."
    )
