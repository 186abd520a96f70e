"""CopyPaste, which moves objects from one image of a batch onto another."""

from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.batch import Batch, Parameters
from keras_augment.engine.geometry import Size, grid, whole
from keras_augment.engine.keys import Rng
from keras_augment.engine.points import BOX_VISIBILITY, BOXES, INSTANCE_MASKS, KEYPOINTS, in_view
from keras_augment.engine.spec import HOLES, IMAGE, INSTANCES, MAP, MASK, Spec
from keras_augment.engine.strengths import Chance
from keras_augment.layers.mixer import Mixer, blended, following


class CopyPaste(Mixer):
    """Pastes some objects of the next image in the batch onto each image, by their instance masks.

    They keep their places. What they cover is taken out of the image's own masks, boxes and
    keypoints, which come out with twice the slots, at inference too. Objects that are marked in
    "iscrowd" are never pasted. Any labels come out as float32 weights of each class, by area.

    Args:
        share: The chance that any one object is pasted.
        num_classes: Of the images' integer labels, not the boxes'. Defaults to the source's.
        p: The chance that an image gets objects.
    """

    def __init__(
        self, *, share: float = 0.5, num_classes: int | None = None, p: Chance = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(num_classes, p=p, **kwargs)
        self.share = arguments.number("share", share, 0, 1)

    def _spec_after(self, spec: Spec) -> Spec:
        if spec.needs_targets and not spec.names(INSTANCES):
            raise ValueError(
                "CopyPaste cuts objects out by their masks, but received none. Pass "
                "'instance_masks' with the images. A dataset has them if its source has outlines, "
                "and `y` names that key. To serve images alone, pass training=False."
            )
        return replace(spec, box_multiple=spec.box_multiple * 2)

    def _draw(self, rng: Rng, batch: Batch) -> Parameters:
        return {"choice_key": rng.bits()}  # the number of objects is not known here

    def _mix(self, batch: Batch, params: Parameters) -> Arrays:
        own, other = ({n: following(batch, n, steps) for n in batch.slotted} for steps in (0, 1))
        if KEYPOINTS in own:
            _check_one_row_each(own[KEYPOINTS], own[INSTANCE_MASKS])
        other = self._chosen(other, batch, Rng(params["choice_key"]))
        covered = ops.barrier(ops.sum(_ones(other[INSTANCE_MASKS]), axis=1) > 0)
        own = _uncovered(own, covered, batch.size)

        mixed = {name: ops.concatenate([own[name], other[name]], axis=1) for name in own}
        for name in batch.names(IMAGE, MASK, MAP, HOLES):
            pasted, plain = following(batch, name), following(batch, name, 0)
            mixed[name] = ops.where(covered[..., None], pasted, plain)
        if "labels" in batch.arrays:
            weight = 1 - ops.mean(ops.cast(covered, "float32"), axis=(1, 2))
            mixed["labels"] = blended(batch, "labels", weight)
        return mixed

    def _chosen(self, objects: Arrays, batch: Batch, rng: Rng) -> Arrays:
        """The objects, with all but the ones to paste turned into padding."""
        masks = objects[INSTANCE_MASKS]
        chosen = rng.chance(self.share, ops.shape(masks)[1:2])
        chosen = chosen & (ops.sum(_ones(masks), axis=(2, 3)) > 0)
        if BOXES in objects:
            chosen = chosen & batch.settings.keeps_box(objects[BOX_VISIBILITY])
        if "iscrowd" in objects:
            chosen = chosen & (_ones(objects["iscrowd"]) < 1)
        chosen = ops.barrier(chosen)

        def kept(array: Tensor) -> Tensor:
            marks = chosen[(..., *[None] * (len(array.shape) - 2))]
            return ops.where(marks, array, ops.zeros_like(array))

        return {name: kept(array) for name, array in objects.items()}


def _ones(marks: Tensor) -> Tensor:
    """1.0 where an array of any dtype is not zero, and 0.0 elsewhere."""
    return ops.cast(ops.cast(marks, "bool"), "float32")


def _check_one_row_each(keypoints: Tensor, masks: Tensor) -> None:
    rows, slots = keypoints.shape[1], masks.shape[1]
    if None not in (rows, slots) and rows != slots:
        raise ValueError(
            f"CopyPaste needs a row of keypoints for each instance mask, but there are {rows} for "
            f"{slots}. Pass them as (images, objects, keypoints, 3)."
        )


def _uncovered(objects: Arrays, covered: Tensor, size: Size) -> Arrays:
    """What is still to be seen of the objects."""
    masks = objects[INSTANCE_MASKS]
    left = {**objects, INSTANCE_MASKS: ops.where(covered[:, None], ops.zeros_like(masks), masks)}
    if BOXES in objects:
        shown = _ones(left[INSTANCE_MASKS])
        columns, rows = (ops.barrier(ops.sum(shown, axis=axis)) for axis in (2, 3))
        before, after = ops.sum(_ones(masks), axis=(2, 3)), ops.sum(rows, axis=2)
        is_touched = after < before
        left[BOXES] = ops.where(is_touched[..., None], _around(columns, rows, size), objects[BOXES])
        share = ops.where(is_touched, after / ops.maximum(before, 1.0), 1.0)
        left[BOX_VISIBILITY] = objects[BOX_VISIBILITY] * share
    if KEYPOINTS in objects:
        x, y, visibility = (objects[KEYPOINTS][..., column] for column in range(3))
        hidden = _marks_at(covered, x, y, size)
        left[KEYPOINTS] = ops.stack([x, y, visibility * (1 - hidden)], axis=-1)
    return left


def _around(columns: Tensor, rows: Tensor, size: Size) -> Tensor:
    """The tightest boxes, from the number of a mask's pixels in each column and in each row."""
    x, y = grid(size)
    axes = (columns, x, size.width), (rows, ops.transpose(y, (0, 2, 1)), size.height)
    starts = [ops.min(ops.where(counts > 0, at, side), axis=2) for counts, at, side in axes]
    ends = [ops.max(ops.where(counts > 0, at + 1, 0.0), axis=2) for counts, at, _ in axes]
    return ops.stack([*starts, *ends], axis=-1)


def _marks_at(marks: Tensor, x: Tensor, y: Tensor, size: Size) -> Tensor:
    """1.0 for the points that lie on a marked pixel of their image, and 0.0 for the others."""
    on_image = in_view(x, y, size)
    row, column = (
        ops.cast(ops.clip(ops.where(on_image > 0, at, 0.0), 0.0, side - 1), "int32")
        for at, side in zip((y, x), size, strict=True)
    )
    height, width = map(whole, size)
    tables = ops.reshape(ops.cast(marks, "float32"), (ops.shape(marks)[0], height * width))
    return ops.look_up(tables, row * width + column) * on_image
