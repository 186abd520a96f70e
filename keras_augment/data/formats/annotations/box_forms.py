"""Refuses a set whose boxes, taken together, are not in the form that its format prescribes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.formats.annotations.annotations import Annotations, Object

_SAMPLED = 100
_FAR = 0.1  # the share of the image by which a sound box may stick out


def check(
    objects: Sequence[Object], boxes: np.ndarray, sides: np.ndarray, found: Annotations, file: Path
) -> None:
    """`boxes` are the objects' as they were read, and `sides` their images' widths and heights."""
    starts, sizes = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    written = np.hstack([starts + sizes / 2 if "center" in found.box_format else starts, sizes])
    in_a_pixel = (written <= 1.01).all(1) & (written % 1 > 0).any(1) & (sides > 2).all(1)
    if not found.relative and in_a_pixel.mean() > 0.5:
        sign, form = "lie within the first pixel, as fractions of the image would", "rel_xywh"
    elif found.box_format == "xywh" and _are_centered(objects, boxes):
        sign, form = "fit their polygons only if x and y are their centres", "center_xywh"
    elif found.box_format != "xyxy" and _are_corners(objects, boxes, written, sides):
        sign, form = "seem to hold two corners, with no width and height", "xyxy"
    else:
        return
    way_out = "Convert them to pixels."
    if found.box_format != "xyxy":
        meant, usual = (
            option("box_format", repr(each), as_typed=each)
            for each in ("rel_" * found.relative + form, found.box_format)
        )
        way_out = f"Say which form they have, as with {meant}, or {usual} if they are right."
    raise ValueError(f"The boxes, as in {file}, {sign}. {way_out}")


def _are_corners(
    objects: Sequence[Object], boxes: np.ndarray, written: np.ndarray, sides: np.ndarray
) -> bool:
    """Returns whether more boxes speak for being written as two corners than against it."""
    reach = (1 + _FAR) * sides + 1
    could = ((written[:, :2] < written[:, 2:]) & (written[:, 2:] <= reach)).all(1)
    lead = -np.count_nonzero(~could)
    if np.count_nonzero(could) + lead <= 0:  # as in nearly every sound set
        return False
    sticks_out = (boxes[:, 2:] > reach).any(1)
    for row in np.flatnonzero(could).tolist():
        lead += _vote(objects[row], boxes[row], written[row]) or int(sticks_out[row])
    return bool(lead > 0)


def _are_centered(objects: Sequence[Object], boxes: np.ndarray) -> bool:
    """Returns whether most of a sample of the polygons fit their boxes only as centred ones."""
    rows = range(0, len(objects), len(objects) // _SAMPLED + 1)
    centered = boxes[rows] - np.tile(boxes[rows, 2:] - boxes[rows, :2], 2) / 2
    pairs = zip(rows, centered, strict=True)
    return sum(_vote(objects[row], boxes[row], other) for row, other in pairs) > len(rows) / 2


def _vote(found: Object, box: np.ndarray, other: np.ndarray) -> int:
    """Returns 1 if the object's polygon or area fits only `other`, and -1 if it fits `box`."""
    if isinstance(found.outline, tuple):
        points = np.concatenate(found.outline).reshape(-1, 2)
        bounds = np.concatenate([points.min(0), points.max(0)])
        as_read, as_other = (np.abs(each - bounds).max() <= 1 for each in (box, other))
        return -1 if as_read else int(as_other)
    # A converter may have worked the area out from the wrong numbers, so it clears no box.
    as_read, as_other = (
        0.999 * area <= found.area <= 1.001 * area
        for area in (float(np.prod(each[2:] - each[:2])) for each in (box, other))
    )
    return int(as_other and not as_read and found.outline is None)
