"""Boxes at any angle, each given by its four corners in pixels.

- A turn, a flip, a shift or an even scaling moves the corners as they are. Four corners that were
  no exact rectangle stay so.
- A crop keeps the angle, and shrinks the box along its own sides to the part that shows. So a
  corner may still lie outside the image.
- After a shear, a stretch, a perspective or a bend, the box is the smallest rectangle that holds
  the moved corners and has a side along one of theirs. Only the corners are followed, so a side
  that bulges may stick out.

`min_box_visibility` and `min_box_size` apply as to upright boxes. After several cuts, the share in
view is an estimate. If the input has both kinds, each is dropped by its own share, and masks and
keypoints go with the upright one.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_augment.backend import Arrays, Tensor, ops, readable, using
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.targets import quadrilaterals as quads
from keras_augment.targets.base import Motion, Slots, forward
from keras_augment.targets.layout import Layout, Lead, Settings, Shape, Sides
from keras_augment.targets.slots import WHOLE, SlotOwner, following, sides_around
from keras_augment.targets.value_range import ValueRange

CORNERS = "oriented_boxes/corners"  # (images, boxes, 4, 2)
ORIENTED_LABELS = "oriented_boxes/labels"
# While they are packed, the boxes also have these.
_VISIBILITY = "oriented_boxes/visibility"
_FILLED = "oriented_boxes/filled"  # the share of a cut box that is not its corners sticking out
_PROPORTIONS = "oriented_boxes/proportions"  # of the corners that went in


class OrientedBoxes(SlotOwner):
    """Corners that follow the image. They are made a rectangle again once, at the end."""

    own_rank = 3
    _field, _shape = "corners", (4, 2)
    _advice = " `ka.xywhr_to_corners` makes corners of centres, sizes and angles."

    @property
    def names(self) -> tuple[str, ...]:
        return CORNERS, ORIENTED_LABELS, _VISIBILITY, _FILLED, _PROPORTIONS

    def check_values(
        self, flat: Arrays, settings: Settings, size: Shape, value_range: ValueRange | None
    ) -> None:
        corners, labels = readable(flat[CORNERS]), readable(flat[ORIENTED_LABELS])
        if not (isinstance(corners, np.ndarray) and isinstance(labels, np.ndarray)):
            return
        if corners.shape == (*labels.shape, 4, 2):  # or else `check` has the right message
            _check_corners(corners[labels >= 0].astype("float64"), size)

    def pack(self, flat: Arrays, layout: Layout, lead: Lead, size: Sides) -> Arrays:
        corners = ops.cast(layout.as_rows(flat[CORNERS], lead), "float32")
        arrays = self._packed_labels(flat, layout, lead)
        return arrays | {
            CORNERS: corners,
            _FILLED: arrays[_VISIBILITY],
            _PROPORTIONS: _proportions(corners),
        }

    def bounds(self, arrays: Mapping[str, Tensor]) -> Tensor:
        sides = sides_around(arrays[CORNERS][..., 0], arrays[CORNERS][..., 1])
        return ops.concatenate(sides, axis=2)

    def aims(self, arrays: Mapping[str, Tensor], along: Tensor, across: Tensor) -> Tensor:
        """Most of a slanted box's bounds is background, so this is one pixel within it."""
        a, b, c, d = (arrays[CORNERS][:, :, corner] for corner in range(4))
        point = (a + (b - a) * along) * (1 - across) + (d + (c - d) * along) * across
        return ops.concatenate([ops.floor(point), ops.floor(point) + 1], axis=2)

    def _shorter_side(self, arrays: Mapping[str, Tensor]) -> Tensor:
        return ops.min(_distances(arrays[CORNERS], 1), axis=2)

    def moved(self, arrays: Arrays, motion: Motion, settings: Settings) -> Arrays:
        x, y = forward(arrays[CORNERS][..., 0], arrays[CORNERS][..., 1], motion)
        cut, filled = quads.cut(x, y, motion.target), arrays[_FILLED]
        # What an earlier cut has left sticking out must not count against the box again.
        share = ops.minimum(cut.share / ops.maximum(filled, 1e-6), 1.0)
        is_cut = cut.share < ops.minimum(filled, 1.0) * WHOLE
        corners = ops.where(is_cut[..., None, None], cut.corners, ops.stack([x, y], axis=-1))
        return {
            CORNERS: corners,
            _VISIBILITY: arrays[_VISIBILITY] * ops.where(is_cut, share, 1.0),
            _FILLED: ops.where(is_cut, cut.filled, filled),
        }

    def settled(self, arrays: Arrays, masks: Any, settings: Settings) -> Arrays:
        return {CORNERS: _straightened(arrays[CORNERS], arrays[_PROPORTIONS])}

    def unpack(
        self, arrays: Arrays, layout: Layout, lead: Lead, size: Sides, slots: Slots | None
    ) -> Arrays:
        return self._unpacked(arrays[CORNERS], arrays, layout, lead)

    def scaled(self, name: str, array: np.ndarray, across: float, down: float) -> np.ndarray:
        if name != CORNERS or not array.size:
            return array
        corners = array.reshape(1, -1, 4, 2)
        with using(NumpyLibrary()):
            scaled = _straightened(corners * np.array([across, down]), _proportions(corners))
        return scaled.reshape(array.shape)

    def shown(self, arrays: Arrays, kept: Any) -> dict[str, Any]:
        labels = map(int, arrays[ORIENTED_LABELS][kept])
        return {"oriented_boxes": list(zip(arrays[CORNERS][kept], labels, strict=True))}


def _straightened(corners: Tensor, proportions: Tensor) -> Tensor:
    """Corners that kept these proportions stay as they are, even if they are no rectangle."""
    change = ops.max(ops.abs(_proportions(corners) - proportions), axis=2)
    return ops.where((change > 1e-4)[..., None, None], quads.rectangle_around(corners), corners)


def _distances(corners: Tensor, steps: int) -> Tensor:
    """From each corner to the one that is `steps` further on."""
    sides = following(corners, steps=steps) - corners
    return ops.sqrt(ops.sum(sides * sides, axis=3))


def _proportions(corners: Tensor) -> Tensor:
    """The lengths of the sides and diagonals, as shares of their sum."""
    lengths = ops.concatenate([_distances(corners, 1), _distances(corners, 2)], axis=2)
    return lengths / ops.maximum(ops.sum(lengths, axis=2, keepdims=True), 1e-12)


def _check_corners(corners: np.ndarray, size: Shape) -> None:
    sides = np.roll(corners, -1, 1) - corners
    later = np.roll(sides, -1, 1)
    turns = np.sign(sides[..., 0] * later[..., 1] - sides[..., 1] * later[..., 0])
    if ((turns != 0).all(1) & (turns.sum(1) == 0)).any():
        raise ValueError(
            "The sides of an oriented box cross each other. List its corners in the order in which "
            "they go round it."
        )
    if corners.size and 1 not in size and corners.min() > 0 and corners.max() <= 1:
        raise ValueError(
            "All the oriented boxes lie within the first pixel. Their corners are in pixels under "
            "any `box_format`, so multiply fractions by the image's width and height."
        )
