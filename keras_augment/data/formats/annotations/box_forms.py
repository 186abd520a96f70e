"""Refuses a set whose boxes, taken together, are not in the form that its format prescribes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.formats.annotations.annotations import Annotations

_SAMPLED = 100
_FAR = 0.1  # the share of the image by which a sound box may stick out


class Evidence(NamedTuple):
    """Holds what else the file says of each object's extent, or NaN where it says nothing."""

    bounds: np.ndarray  # of its polygons
    areas: np.ndarray  # as stated, for an object without a mask


def check(
    boxes: np.ndarray, evidence: Evidence, sides: np.ndarray, found: Annotations, file: Path
) -> None:
    """`boxes` are the objects' as they were read, and `sides` their images' widths and heights."""
    starts, sizes = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    written = np.hstack([starts + sizes / 2 if "center" in found.box_format else starts, sizes])
    tiny = written[(written <= 1.01).all(1) & (sides > 2).all(1)]
    if not found.relative and np.count_nonzero((tiny % 1 > 0).any(1)) > len(boxes) / 2:
        sign, form = "lie within the first pixel, as fractions of the image would", "rel_xywh"
    elif found.box_format == "xywh" and _are_centered(boxes, evidence):
        sign, form = "fit their polygons only if x and y are their centres", "center_xywh"
    elif found.box_format != "xyxy" and _are_corners(boxes, written, evidence, sides):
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
    boxes: np.ndarray, written: np.ndarray, evidence: Evidence, sides: np.ndarray
) -> bool:
    """Returns whether more boxes speak for being written as two corners than against it."""
    reach = (1 + _FAR) * sides + 1
    could = ((written[:, :2] < written[:, 2:]) & (written[:, 2:] <= reach)).all(1)
    lead = -np.count_nonzero(~could)
    if np.count_nonzero(could) + lead <= 0:  # as in nearly every sound set
        return False
    sticks_out = (boxes[:, 2:] > reach).any(1)
    votes = _votes(boxes, written, evidence)
    return bool(lead + np.where(votes, votes, sticks_out)[could].sum() > 0)


def _are_centered(boxes: np.ndarray, evidence: Evidence) -> bool:
    """Returns whether most of a sample of the polygons fit their boxes only as centred ones."""
    rows = slice(0, None, len(boxes) // _SAMPLED + 1)
    boxes, evidence = boxes[rows], Evidence(evidence.bounds[rows], evidence.areas[rows])
    centered = boxes - np.tile(boxes[:, 2:] - boxes[:, :2], 2) / 2
    return bool(_votes(boxes, centered, evidence).sum() > len(boxes) / 2)


def _votes(boxes: np.ndarray, others: np.ndarray, evidence: Evidence) -> np.ndarray:
    """Returns 1 where a polygon or an area fits only `others`, and -1 where it fits `boxes`."""
    fits, fits_other = (np.abs(each - evidence.bounds).max(1) <= 1 for each in (boxes, others))
    # A converter may have worked the area out from the wrong numbers, so it clears no box.
    has_area, has_other_area = (
        np.abs(evidence.areas - areas) <= 0.001 * areas
        for areas in ((each[:, 2:] - each[:, :2]).prod(1) for each in (boxes, others))
    )
    return np.where(fits, -1, fits_other | (has_other_area & ~has_area))
