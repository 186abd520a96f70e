"""A crop that looks at the boxes, so that an object stays in view."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.warps import Rectangle, Size
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import Choice, RangeLike, as_range
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers import rectangles
from keras_augment.layers.resize import WindowResizing
from keras_augment.targets.boxes import Boxes
from keras_augment.targets.layout import of_first_frames
from keras_augment.targets.slots import SlotOwner

_TRIALS = 40  # windows for each image, as in torchvision
_SSD_THRESHOLDS = Choice([0, 0.1, 0.3, 0.5, 0.7, 0.9, 1])
_THRESHOLDS_IN_A_PAIR = 11
_UNFIT = -1.0  # the overlap of a window that may not be taken


class RandomIoUCrop(WindowResizing):
    """Cuts a random window that holds the centre of a box, and resizes it, as SSD does.

    For each image it draws a threshold, and takes the first of 40 random windows whose intersection
    over union (IoU) with such a box reaches it. A threshold that no window reaches is drawn again.
    Images without boxes, and all images at inference, are resized whole.

    Other boxes are cut as by any crop, so set `min_box_visibility` to drop slivers. Oriented boxes
    count by their upright bounds.

    It insists on boxes when a model is built. To serve images alone, call it with `training=False`.

    Args:
        height: The output's height, in pixels.
        width: The output's width, in pixels.
        min_iou: The threshold: a number, a `(low, high)` pair or a `Choice`. A threshold of 1 takes
            the whole image.
        side: The window's fraction of each side, drawn for the height and the width separately.
        aspect: The `(low, high)` limits of the window's width over its height.
        interpolation: "bilinear", "bicubic", "nearest" or "area".
        antialias: Whether shrinking averages all the pixels that it merges, not just the nearest.
            By default it does so for the images that shrink by more than 2 along either axis.
        p: The chance that an image is cropped before it is resized.
    """

    _native = True
    _reads_targets = True

    def __init__(
        self,
        height: int,
        width: int,
        *,
        min_iou: RangeLike = _SSD_THRESHOLDS,
        side: RangeLike = (0.3, 1),
        aspect: Sequence[float] = (0.5, 2),
        interpolation: str = "bilinear",
        antialias: bool | None = None,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(height, width, interpolation, antialias, p=p, **kwargs)
        self.min_iou = as_range("min_iou", min_iou, single="exact", low=0, high=1)
        self.side = as_range("side", side, single="exact", low=0.001, high=1)
        self.aspect = arguments.interval("aspect", aspect)

    def _draws(self) -> bool:
        return True

    def _shown(self, size: Size) -> Rectangle:
        return Rectangle(0.0, 0.0, *size)

    def _spec_after(self, spec: Spec) -> Spec:
        if spec.needs_targets and not any(target.owns_slots for target in spec.targets):
            raise ValueError(
                "RandomIoUCrop chooses its window by the boxes, but received none. Pass "
                "'bounding_boxes' with the images, or use RandomResizedCrop. To serve images "
                "alone, pass training=False."
            )
        return super()._spec_after(spec)

    def _draw_for(self, batch: Batch, rng: Rng) -> Parameters:
        size, table = batch.size, rectangles.levels(self.side)
        heights, widths = (
            ops.maximum(ops.round(rectangles.look_up(rng.bits((_TRIALS,)), table) * side), 1.0)
            for side in size
        )
        trials = Rectangle(**rectangles.place(rng, size, heights, widths))
        trials = Rectangle(*map(ops.barrier, trials))
        narrowest, widest = self.aspect
        is_shapely = (widths >= narrowest * heights) & (widths <= widest * heights)
        overlaps = ops.barrier(ops.where(is_shapely, _best_overlaps(batch, trials), _UNFIT))

        threshold = self._draw_threshold(rng, ops.max(overlaps, axis=1))[:, None]
        first = rectangles.first_of((overlaps >= threshold) & (threshold < 1))
        missed = 1 - ops.sum(first, axis=1)
        sides = zip(trials, self._shown(size), strict=True)
        window = (ops.sum(first * tried, axis=1) + missed * whole for tried, whole in sides)
        return Rectangle(*window)._asdict()

    def _draw_threshold(self, rng: Rng, best: Tensor) -> Tensor:
        """Draws among the thresholds that some window reaches, as redrawing would."""
        if isinstance(self.min_iou, Choice):
            thresholds = ops.constant(self.min_iou.values)
        else:
            thresholds = ops.constant(np.linspace(*self.min_iou, _THRESHOLDS_IN_A_PAIR))
        is_open = (thresholds <= best[:, None]) | (thresholds >= 1)
        counts = ops.cumsum(ops.cast(is_open, "float32"), axis=1)
        number = rng.integers(1.0, ops.maximum(counts[:, -1], 1.0))
        chosen = rectangles.first_of(counts >= number[:, None])
        return ops.sum(chosen * thresholds, axis=1) + (1 - ops.sum(chosen, axis=1))


def _best_overlaps(batch: Batch, trials: Rectangle) -> Tensor:
    """For each window, its highest IoU with a box that it would keep and whose centre it holds."""
    points = batch.coordinates_after(batch.pending)
    owners = [target for target in batch.targets if isinstance(target, SlotOwner)]
    owner = max(owners, key=lambda each: isinstance(each, Boxes))
    found = owner.bounds(points), points[owner.names[2]]
    boxes, visibility = (of_first_frames(each, batch.frames)[:, None] for each in found)

    top, left, height, width = (value[..., None] for value in trials)
    x0, y0, x1, y1 = (boxes[..., corner] for corner in range(4))
    x, y = (x0 + x1) / 2, (y0 + y1) / 2
    holds_centre = (left < x) & (x < left + width) & (top < y) & (y < top + height)
    across = ops.minimum(x1, left + width) - ops.maximum(x0, left)
    down = ops.minimum(y1, top + height) - ops.maximum(y0, top)
    shared, area = across * down, ops.maximum((x1 - x0) * (y1 - y0), 1e-12)
    is_kept = batch.settings.keeps_box(visibility * shared / area)
    overlaps = ops.where(holds_centre & is_kept, shared / (area + height * width - shared), _UNFIT)
    nothing = ops.zeros_like(top) + _UNFIT  # since there may be no slots at all
    return ops.max(ops.concatenate([overlaps, nothing], axis=2), axis=2)
