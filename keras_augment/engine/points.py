"""Moves boxes and keypoints forward through geometry.

They are in continuous coordinates: the image spans (0, 0) to (width, height), so a pixel's centre
lies half a pixel past the coordinate that maps use for it.
"""

from collections.abc import Sequence

import numpy as np

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry import Move, Size, Switch, Warp, select

BOXES = "bounding_boxes/boxes"  # (images, boxes, 4), pixel xyxy
BOX_LABELS = "bounding_boxes/labels"
BOX_VISIBILITY = "bounding_boxes/visibility"  # the share of each box that is still in view
KEYPOINTS = "keypoints"  # (images, objects, keypoints, 2 or 3)
INSTANCE_MASKS = "instance_masks"  # (images, boxes, height, width)

CLASS_MASKS = "segmentation_masks"

FLAGS = ("iscrowd", "difficult")  # (images, boxes); they matter only where images are mixed

_BOX_ORDERS = ("xyxy", "xywh", "yxyx", "center_xywh")
BOX_FORMATS = tuple(prefix + order for prefix in ("", "rel_") for order in _BOX_ORDERS)
_POINTS_PER_EDGE = 16  # of a box's outline, where a map can bend it

Pairs = Sequence[tuple[int, int]]


def to_xyxy(boxes: Tensor, box_format: str, size: Size) -> Tensor:
    a, b, c, d = (ops.cast(boxes[..., i], "float32") for i in range(4))
    if box_format.endswith("yxyx"):
        a, b, c, d = b, a, d, c
    elif box_format.endswith("center_xywh"):
        a, b, c, d = a - c / 2, b - d / 2, a + c / 2, b + d / 2
    elif box_format.endswith("xywh"):
        c, d = a + c, b + d
    if box_format.startswith("rel_"):
        a, b, c, d = a * size.width, b * size.height, c * size.width, d * size.height
    return ops.stack([a, b, c, d], axis=-1)


def from_xyxy(boxes: Tensor, box_format: str, size: Size) -> Tensor:
    a, b, c, d = (boxes[..., i] for i in range(4))
    if box_format.startswith("rel_"):
        a, b, c, d = a / size.width, b / size.height, c / size.width, d / size.height
    if box_format.endswith("yxyx"):
        a, b, c, d = b, a, d, c
    elif box_format.endswith("center_xywh"):
        a, b, c, d = (a + c) / 2, (b + d) / 2, c - a, d - b
    elif box_format.endswith("xywh"):
        c, d = c - a, d - b
    return ops.stack([a, b, c, d], axis=-1)


def move_points(
    arrays: dict[str, Tensor], moves: Sequence[Move], pairs: Pairs
) -> dict[str, Tensor]:
    """The boxes and keypoints among `arrays`, after `moves`."""
    points = {name: arrays[name] for name in (BOXES, BOX_VISIBILITY, KEYPOINTS) if name in arrays}
    for move in moves if points else ():
        if isinstance(move, Switch):
            options = [move_points(points, branch, pairs) for branch in move.branches]
            points = {name: select(move.index, [o[name] for o in options]) for name in points}
            continue
        if BOXES in points:
            points[BOXES], share = clip_boxes(_move_boxes(points[BOXES], move), move.target)
            points[BOX_VISIBILITY] = points[BOX_VISIBILITY] * share
        if KEYPOINTS in points:
            points[KEYPOINTS] = _move_keypoints(points[KEYPOINTS], move, pairs)
        points = {name: ops.barrier(array) for name, array in points.items()}
    return points


def _forward(x: Tensor, y: Tensor, warp: Warp) -> tuple[Tensor, Tensor]:
    x, y = warp.to_output(x - 0.5, y - 0.5)
    return x + 0.5, y + 0.5


def _move_boxes(boxes: Tensor, warp: Warp) -> Tensor:
    along = np.linspace(0, 1, 1 if warp.linear else _POINTS_PER_EDGE, endpoint=False)
    across = np.concatenate([along, np.ones_like(along), 1 - along, np.zeros_like(along)])
    u, v = ops.constant(across), ops.constant(np.roll(across, len(along)))
    left, top, right, bottom = (boxes[..., i : i + 1] for i in range(4))
    x, y = _forward(left * (1 - u) + right * u, top * (1 - v) + bottom * v, warp)
    sides = [ops.min(x, axis=2), ops.min(y, axis=2), ops.max(x, axis=2), ops.max(y, axis=2)]
    return ops.stack(sides, axis=-1)


def clip_boxes(boxes: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """The boxes cut to the image, and the share of each that is left."""
    given, limits = [boxes[..., i : i + 1] for i in range(4)], [size.width, size.height] * 2
    sides = [ops.clip(side, 0.0, limit) for side, limit in zip(given, limits, strict=True)]
    share: Tensor = 1.0
    for i in (0, 1):
        before, after = given[i + 2] - given[i], sides[i + 2] - sides[i]
        line_in_view = ops.cast(sides[i] == given[i], "float32")
        share = share * ops.where(before > 0, after / ops.maximum(before, 1e-30), line_in_view)
    return ops.concatenate(sides, axis=2), share[..., 0]


def in_view(x: Tensor, y: Tensor, size: Size) -> Tensor:
    """1 for the points that lie on the image, and 0 for the others."""
    (height, width), slack = size, 1e-3  # rounding must not hide a point on the border
    inside = (x >= -slack) & (x <= width + slack) & (y >= -slack) & (y <= height + slack)
    return ops.cast(inside, "float32")


def _move_keypoints(keypoints: Tensor, warp: Warp, pairs: Pairs) -> Tensor:
    x, y = _forward(keypoints[..., 0], keypoints[..., 1], warp)
    columns = [x, y]
    if keypoints.shape[-1] == 3:
        columns.append(keypoints[..., 2] * in_view(x, y, warp.target))
    moved = ops.stack(columns, axis=-1)
    if not pairs:
        return moved
    order = np.arange(keypoints.shape[2])
    for left, right in pairs:
        order[[left, right]] = right, left
    swapped = ops.take(ops.transpose(moved, (2, 0, 1, 3)), ops.constant(order, "int32"))
    return ops.where(warp.mirrors()[..., None], ops.transpose(swapped, (1, 2, 0, 3)), moved)
