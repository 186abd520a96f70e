"""Converts instance masks to and from COCO's compressed run lengths, with pycocotools.

That is how every source holds them: a few hundred bytes for an object, where its pixels would take
a few hundred thousand. An empty string stands for an object that has no mask.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_augment.data.codecs import headers, pixels
from keras_augment.data.codecs.resizing import resized_mask
from keras_augment.data.core.index import Size
from keras_augment.data.files.contents import contents
from keras_augment.libraries import coco_masks

MISFIT = "the run lengths of an instance mask do not add up to the image's size."


@dataclass(frozen=True)
class Runs:
    """Holds the instance masks of one image, as compressed run lengths."""

    counts: np.ndarray  # of bytes
    fault: str = ""  # why they could not be made, if they could not


def of_outlines(
    polygons: np.ndarray, others: Sequence[bytes | int], size: Size, file: Path | None
) -> list[bytes]:
    """Returns the run lengths of one image's objects. `Outlines` describes the arguments."""
    if file is None:
        pairs = zip(_unpacked(polygons), others, strict=True)
        return [_of_polygons(own, *size) if own else bytes(other) for own, other in pairs]
    try:
        data = contents(file)
        values = _object_numbers(data, headers.probe(data, size[0] * size[1]))[..., 0]
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    if values.shape != size:
        raise ValueError(f"its size is {size}, but that of {file} is {values.shape}.")
    return [of_mask(values == value) for value in others]


def _object_numbers(data: bytes, header: headers.Header) -> np.ndarray:
    """Reads a mask of object numbers, which CVAT saves as the colours of VOC's palette."""
    with contextlib.suppress(ValueError):
        return pixels.mask_pixels(data, header)
    colors = pixels.stored_mask(data, header, as_colors=True)
    # The palette deals a number's bits out to red, green and blue in turn, from their top bits on.
    bits = [(colors[..., bit % 3, None] >> (7 - bit // 3) & 1) << bit for bit in range(8)]
    return np.bitwise_or.reduce(bits)


def in_fifths(pixels: np.ndarray) -> np.ndarray:
    """Rounds coordinates as pycocotools does first of all, so its masks depend on these alone."""
    return (5 * pixels + 0.5).astype("int32")


def _unpacked(polygons: np.ndarray) -> Iterator[list[list[float]]]:
    """Yields each object's polygons, in pixels that `in_fifths` brings back to the same numbers."""
    # It rounds towards zero, so it would raise a negative number of whole fifths by one.
    pixels, place = ((polygons - (polygons < 0)) / 5).tolist(), 0
    while place < len(polygons):
        own, count, place = [], polygons[place], place + 1
        for _ in range(count):
            start, place = place + 1, place + 1 + 2 * int(polygons[place])
            own.append(pixels[start:place])
        yield own


def _of_polygons(polygons: list[list[float]], height: int, width: int) -> bytes:
    return bytes(coco_masks.merge(coco_masks.frPyObjects(polygons, height, width))["counts"])


def compressed(lengths: list[int]) -> bytes:
    """Compresses plain run lengths, or returns b"" if they could be those of no image."""
    if not 0 < (total := sum(lengths)) < 2**32:
        return b""
    return bytes(
        coco_masks.frPyObjects({"counts": lengths, "size": [total, 1]}, total, 1)["counts"]
    )


def of_mask(mask: np.ndarray) -> bytes:
    return bytes(coco_masks.encode(np.asfortranarray(mask != 0, "uint8"))["counts"])


def marked(counts: bytes, size: Size) -> np.ndarray:
    """Returns the places of a mask's marked pixels, counted down the columns.

    A character, less 48, holds five bits of a signed number, lowest first, and a sixth that says
    whether more follow. From the fourth on, a number is the difference to the run two before it.
    Every second run is marked. pycocotools does not serve here, since it does not check the total.
    """
    codes = np.frombuffer(counts, "uint8").astype("int64") - 48
    if not counts:
        return codes
    is_last = codes < 32
    starts = np.flatnonzero(np.r_[True, is_last[:-1]])
    places = np.arange(len(codes)) - np.repeat(starts, np.diff(starts, append=len(codes)))
    digits = codes % 32 - 32 * (is_last & (codes >= 16))
    lengths = np.add.reduceat(digits << 5 * places, starts)
    lengths[1::2], lengths[2::2] = np.cumsum(lengths[1::2]), np.cumsum(lengths[2::2])
    if not 0 <= lengths.min() <= lengths.max() <= lengths.sum() == size[0] * size[1]:
        raise ValueError(MISFIT)
    unmarked_before = np.cumsum(lengths[::2])[: len(lengths) // 2]
    return np.arange(lengths[1::2].sum()) + np.repeat(unmarked_before, lengths[1::2])


def resized(counts: bytes, before: Size, after: Size) -> bytes:
    if before == after or not counts:
        return counts
    columns = np.zeros(before[::-1], "uint8")
    columns.flat[marked(counts, before)] = 1
    return of_mask(resized_mask(columns.T, after))
