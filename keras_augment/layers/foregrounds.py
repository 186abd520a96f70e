"""Draws a place in an image's foreground, from its masks or its boxes."""

from keras_augment.backend import Tensor, ops
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random.keys import Rng
from keras_augment.layers import rectangles
from keras_augment.targets.boxes import clipped, sides_of
from keras_augment.targets.implied import FOREGROUND, Foreground, has_area
from keras_augment.targets.layout import of_first_frames
from keras_augment.targets.objects import ObjectMasks
from keras_augment.targets.oriented import OrientedBoxes
from keras_augment.targets.planes import ClassMask, Mask
from keras_augment.targets.slots import SlotOwner


def needed(spec: Spec, ignored: tuple[float, ...]) -> Foreground | None:
    """Class masks go first, then instance masks, then boxes, and then any other mask."""
    for kind in (ClassMask, ObjectMasks, SlotOwner, Mask):
        for target in spec.targets:
            if isinstance(target, kind):
                return None if target.owns_slots else Foreground(FOREGROUND, target, ignored)
    return None


def require(spec: Spec) -> None:
    if spec.needs_targets and not any(t.key == FOREGROUND or t.owns_slots for t in spec.targets):
        raise ValueError(
            "RandomCrop finds the foreground by masks or boxes, but received neither. Pass them "
            "with the images, or name them in the `y` of source.dataset, such as "
            "y='segmentation_masks'. To serve images alone, pass training=False."
        )


def drawn(batch: Batch, rng: Rng) -> tuple[Tensor, Tensor]:
    """An xyxy box around a marked pixel or an object of each image, and whether it has any."""
    points = batch.coordinates_after(batch.pending)
    if FOREGROUND in points:
        boxes = points[FOREGROUND]
    else:
        owners = [target for target in batch.targets if isinstance(target, SlotOwner)]
        owner = max(owners, key=lambda each: isinstance(each, OrientedBoxes))  # which fit better
        aims = owner.aims(points, *(rng.uniform()[:, None, None] for _ in range(2)))
        is_kept = owner.slots(points, batch.settings).kept
        boxes, _ = clipped(sides_of(aims), batch.size)
        boxes = ops.where(is_kept[..., None], boxes, 0.0)
    boxes = of_first_frames(boxes, batch.frames)
    marks = has_area(boxes)
    count = ops.sum(marks, axis=1)
    number = rng.integers(1.0, ops.maximum(count, 1.0))
    chosen = rectangles.first_of(ops.cumsum(marks, axis=1) >= number[:, None])
    return ops.sum(chosen[..., None] * boxes, axis=1), count > 0
