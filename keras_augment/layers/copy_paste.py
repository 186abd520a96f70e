"""CopyPaste, which moves objects from one image of a batch onto another."""

from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers.mixer import Mixer, blended_labels, following
from keras_augment.targets.base import Cover, ones_where
from keras_augment.targets.layout import may_match
from keras_augment.targets.objects import INSTANCE_MASKS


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
        if spec.needs_targets and not any(target.is_resampled for target in spec.objects):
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
        other = self._chosen(other, batch, Rng(params["choice_key"]))
        covered = ops.barrier(ops.sum(ones_where(other[INSTANCE_MASKS]), axis=1) > 0)
        masks = own[INSTANCE_MASKS]
        left = ops.where(covered[:, None], ops.zeros_like(masks), masks)
        for target in batch.spec.objects:
            own |= target.uncovered(own, Cover(covered, masks, left, batch.size))

        mixed = {name: ops.concatenate([own[name], other[name]], axis=1) for name in own}
        for name in (target.key for target in batch.planes):
            pasted, plain = following(batch, name), following(batch, name, 0)
            mixed[name] = ops.where(covered[..., None], pasted, plain)
        weight = 1 - ops.mean(ops.cast(covered, "float32"), axis=(1, 2))
        return mixed | blended_labels(batch, weight)

    def _chosen(self, objects: Arrays, batch: Batch, rng: Rng) -> Arrays:
        """The objects, with all but the ones to paste turned into padding."""
        slots = objects[INSTANCE_MASKS].shape[1]
        for name, array in objects.items():
            if not may_match((array.shape[1],), (slots,)):
                raise ValueError(
                    f"CopyPaste needs a row of {name} for each instance mask, but there are "
                    f"{array.shape[1]} for {slots}. Pass them as (images, objects, {name}, 3)."
                )
        chosen = rng.chance(self.share, ops.shape(objects[INSTANCE_MASKS])[1:2])
        for target in batch.spec.objects:
            allowed = target.may_paste(objects, batch.settings)
            chosen = chosen if allowed is None else chosen & allowed
        chosen = ops.barrier(chosen)

        def kept(array: Tensor) -> Tensor:
            marks = chosen[(..., *[None] * (len(array.shape) - 2))]
            return ops.where(marks, array, ops.zeros_like(array))

        return {name: kept(array) for name, array in objects.items()}
