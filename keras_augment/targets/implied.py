"""What a layer needs to know about an image, as boxes that move with it and never come out."""

from dataclasses import dataclass

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.targets.base import Motion, Target
from keras_augment.targets.boxes import clipped, sides_after, sides_of
from keras_augment.targets.layout import Lead, Settings, Sides
from keras_augment.targets.regions import REGION_MAP

FRAME, FOREGROUND = "/frame", "/foreground"
_SAMPLES = 256  # of an image's foreground pixels


class Implied(Target):
    """Upright boxes that a plan adds to its input. One without an area is not in view."""

    has_coordinates = is_internal = True

    @property
    def found_in(self) -> tuple[str, ...]:
        """The arrays that `found` reads."""
        return ()

    def found(self, arrays: Arrays, lead: Lead, size: Sides) -> Tensor:
        """The (images, boxes, 4) of a batch whose other arrays are packed."""
        raise NotImplementedError

    def moved(self, arrays: Arrays, motion: Motion, settings: Settings) -> Arrays:
        sides = sides_after(sides_of(arrays[self.key]), motion, settings)
        # Turning must not give an area to a box that has lost it.
        return {self.key: clipped(sides, motion.target)[0] * has_area(arrays[self.key])[..., None]}


class Frame(Implied):
    """The part of each image that is not padding."""

    def found(self, arrays: Arrays, lead: Lead, size: Sides) -> Tensor:
        zeros = ops.broadcast_to(ops.constant(0.0), (lead[0] * lead[1],))
        return ops.stack([zeros, zeros, zeros + size[1], zeros + size[0]], axis=1)[:, None]

    def joined(self, array: Tensor, parts: int) -> Tensor:
        starts, ends = ops.min(array[..., :2], axis=1), ops.max(array[..., 2:], axis=1)
        return ops.concatenate([starts, ends], axis=1)[:, None]


@dataclass(frozen=True)
class Foreground(Implied):
    """An even sample of the pixels that a mask marks, so that the mask is searched only once."""

    mask: Target
    ignored: tuple[float, ...]  # the values that are no class

    @property
    def found_in(self) -> tuple[str, ...]:
        return (*self.mask.names, REGION_MAP) if self.mask.is_compact else self.mask.names

    def found(self, arrays: Arrays, lead: Lead, size: Sides) -> Tensor:
        marks = self.mask.marks(arrays, self.ignored)
        in_rows = ops.sum(ops.cast(marks, "int32"), axis=2)
        up_to_rows = ops.barrier(ops.cumsum(in_rows, axis=1))
        count, places = up_to_rows[:, -1:], ops.arange(_SAMPLES)
        # The ranks of the sample among the marked pixels, in an order that cannot overflow.
        ranks = count // _SAMPLES * places + count % _SAMPLES * places // _SAMPLES
        y = _place_of(ranks, up_to_rows[:, None])
        ranks = ranks - ops.take_each(up_to_rows - in_rows, y, 1)
        rows = ops.cast(ops.take_each(marks, y, 1), "int32")
        x = _place_of(ranks, ops.cumsum(rows, axis=2))
        boxes = ops.cast(ops.stack([x, y, x + 1, y + 1], axis=-1), "float32")
        return boxes * ops.cast(count > 0, "float32")[..., None]

    def joined(self, array: Tensor, parts: int) -> Tensor:
        return array[:, ::parts]


def _place_of(ranks: Tensor, totals: Tensor) -> Tensor:
    """Where the running totals along the last axis pass each rank, or else their last place."""
    return ops.barrier(ops.sum(ops.cast(totals[..., :-1] <= ranks[..., None], "int32"), axis=2))


def has_area(boxes: Tensor) -> Tensor:
    """1.0 for each xyxy box that has, and 0.0 for the others."""
    return ops.cast((boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1]), "float32")
