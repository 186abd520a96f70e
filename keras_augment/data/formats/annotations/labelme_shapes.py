"""Turns the shapes of one LabelMe file into objects, each with polygons or a mask."""

import base64
import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_augment.arguments import describe
from keras_augment.data.codecs import headers, pixels, runs
from keras_augment.data.core.index import Size
from keras_augment.data.core.labels import tidied
from keras_augment.data.core.problems import MAX_PIXELS
from keras_augment.data.formats.annotations.polygons import LONGEST_OUTLINE
from keras_augment.data.formats.annotations.table import StatedRuns
from keras_augment.libraries import coco_masks

IGNORE, BACKGROUND = "__ignore__", "_background_"
WITHOUT_AREA = ("point", "points", "line", "linestrip")
ORIENTED = ("rotation", "oriented_rectangle")  # X-AnyLabeling's word, and LabelMe's
# For each kind of shape that has an area, the numbers of points that it may have.
_POINT_COUNTS = {
    "polygon": range(3, 2**31),
    "rectangle": (2, 4),
    "circle": (2,),
    "mask": (2,),
    **dict.fromkeys((*ORIENTED, "quadrilateral"), (4,)),
}
_CIRCLE_ERROR = 0.05  # how far, in pixels, a circle's polygon may lie inside it


@dataclass(frozen=True)
class Shape:
    """Holds one entry of a file's "shapes"."""

    number: int  # its place in the file, from 1
    label: str
    group: str | None
    kind: str
    points: np.ndarray  # x and y of its outline, or of a mask's first and last pixel
    mask: Any  # a PNG in base64


class Painted(NamedTuple):
    """Holds an object whose mask no polygons describe."""

    box: list[float]
    runs: StatedRuns


def shape_of(entry: Any, number: int) -> Shape:
    """Checks an entry. Raises ValueError, with the cause, if it cannot be used."""
    label = entry.get("label") if isinstance(entry, dict) else None
    if not isinstance(label, str | int) or not (label := tidied(str(label))):
        raise ValueError("it has no 'label'.")
    kind = entry.get("shape_type") or "polygon"  # which is all that old versions drew
    if kind in WITHOUT_AREA:
        return Shape(number, label, None, kind, np.zeros((0, 2)), None)
    if not isinstance(kind, str) or kind not in _POINT_COUNTS:
        raise ValueError(f"its 'shape_type' is {describe(kind)}, not one of {list(_POINT_COUNTS)}.")
    points = _points(entry.get("points"))
    if len(points) not in _POINT_COUNTS[kind]:
        raise ValueError(f"it is a {kind}, which cannot have {len(points)} point(s).")
    if kind == "rectangle":
        (left, top), (right, bottom) = points.min(0), points.max(0)
        points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    elif kind == "circle":
        points = _circle(points[0], math.dist(*points))
    group = None if entry.get("group_id") in (None, "") else str(entry["group_id"])
    return Shape(number, label, group, kind, points, entry.get("mask"))


def _points(given: Any) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        points = np.array(given, "float64")
        if points.shape[1:] == (2,) and (np.abs(points) < LONGEST_OUTLINE).all():
            return points
    raise ValueError(f"its 'points' must be pairs of x and y, but are {describe(given)}.")


def _circle(center: np.ndarray, radius: float) -> np.ndarray:
    """Returns a polygon with a corner at each of the circle's four extremes, to keep its box."""
    per_quarter = max(4, math.ceil(math.pi / 4 * math.sqrt(radius / (2 * _CIRCLE_ERROR))))
    angles = np.linspace(0, 2 * np.pi, 4 * per_quarter, endpoint=False)
    points: np.ndarray = center + radius * np.stack([np.cos(angles), np.sin(angles)], 1)
    return points


def grouped(shapes: Sequence[Shape]) -> list[list[Shape]]:
    """Returns the shapes of each object, in the file's order, with the holes that are cut in it.

    LabelMe paints a "_background_" shape over those before it, which is how its users draw holes.
    """
    objects: dict[object, list[Shape]] = {}
    for shape in shapes:
        if shape.label != BACKGROUND:
            key = shape.number if shape.group is None else (shape.label, shape.group)
            objects.setdefault(key, []).append(shape)
            continue
        for parts in objects.values():
            if any(_may_overlap(shape, part) for part in parts):
                parts.append(shape)
    return list(objects.values())


def _may_overlap(one: Shape, other: Shape) -> bool:
    starts = np.maximum(one.points.min(0), other.points.min(0))
    return bool((starts <= np.minimum(one.points.max(0), other.points.max(0)) + 1).all())


def needs_painting(parts: Sequence[Shape]) -> bool:
    return any(part.kind == "mask" or part.label == BACKGROUND for part in parts)


def painted(parts: Sequence[Shape], size: Size) -> Painted:
    """Paints an object's shapes in turn. Its box is that of the pixels that are left."""
    mask = np.zeros(size, bool, order="F")  # the order of run lengths
    for part in parts:
        fill = _place if part.kind == "mask" else _fill
        fill(mask, part, part.label != BACKGROUND)
    xs, ys = (np.flatnonzero(mask.any(axis)) for axis in (0, 1))
    if not len(xs):
        raise ValueError(f"it has no pixel in the image that no {BACKGROUND!r} shape covers.")
    box = [xs[0], ys[0], xs[-1] + 1, ys[-1] + 1]
    return Painted(box, StatedRuns(runs.of_mask(mask), list(size), None))


def _fill(mask: np.ndarray, shape: Shape, value: bool) -> None:
    if np.abs(shape.points - np.roll(shape.points, 1, 0)).sum() > LONGEST_OUTLINE:
        raise ValueError(f"a polygon's perimeter is above the limit of {LONGEST_OUTLINE:,} pixels.")
    (encoded,) = coco_masks.frPyObjects([shape.points.ravel().tolist()], *mask.shape)
    mask.T.flat[runs.marked(encoded["counts"], mask.shape)] = value


def _place(mask: np.ndarray, shape: Shape, value: bool) -> None:
    """A mask shape holds only the pixels from its first point to its second."""
    (left, top), last = shape.points.min(0).astype(int), shape.points.max(0).astype(int)
    wanted = (last - (left, top) + 1)[::-1]
    try:
        data = base64.b64decode(shape.mask)
        patch = pixels.upright_pixels(data, headers.probe(data, MAX_PIXELS))[..., 0]
    except (TypeError, ValueError):
        raise ValueError("its 'mask' is not a picture in base64.") from None
    if np.abs(wanted - patch.shape).max() > 1:  # a shape that was moved is rounded anew
        raise ValueError(f"its 'mask' has {patch.shape} pixels, but its points span {wanted}.")
    ys, xs = np.nonzero(patch) + np.array([[top], [left]])
    is_inside = (ys >= 0) & (ys < mask.shape[0]) & (xs >= 0) & (xs < mask.shape[1])
    mask[ys[is_inside], xs[is_inside]] = value
