"""CopyPaste, which moves objects from one image of a batch onto another."""

from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers.mixer import Mixer, blended_labels, following, parts_of
from keras_augment.native.script import Piece, Script, collage
from keras_augment.targets.base import Cover
from keras_augment.targets.layout import may_match
from keras_augment.targets.table import object_masks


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

    _native = _reads_targets = True

    def __init__(
        self, *, share: float = 0.5, num_classes: int | None = None, p: Chance = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(num_classes, p=p, **kwargs)
        self.share = arguments.number("share", share, 0, 1)

    def _spec_after(self, spec: Spec) -> Spec:
        if spec.needs_targets and not object_masks(spec.targets):
            raise ValueError(
                "CopyPaste cuts objects out by their masks, but received none. Pass "
                "'instance_masks' with the images. A dataset has them if its source has outlines, "
                "and `y` names that key. To serve images alone, pass training=False."
            )
        return replace(spec, box_multiple=spec.box_multiple * 2)

    def _draw(self, rng: Rng, batch: Batch) -> Parameters:
        return {"choice_key": rng.bits()}  # the number of objects is not known here

    def _mix(self, batch: Batch, params: Parameters, step: Step) -> Arrays:
        seen = batch.updated(
            {n: a.source for n, a in batch.arrays.items() if isinstance(a, Script)}
        )
        own, masks = dict(seen.arrays), object_masks(batch.targets)
        assert masks
        areas = masks.areas(own)
        other = {name: following(seen, name) for name in batch.slotted}
        has_pixels = following(seen.updated({"areas": areas}), "areas") > 0
        other = self._chosen(other, has_pixels, batch, Rng(params["choice_key"]))
        maps = {t.key: following(seen, t.key) for t in batch.targets if t.has_layers}
        covered = ops.barrier(masks.covered(other | maps))
        shares = ops.where(areas > 0, masks.areas(own, covered) / ops.maximum(areas, 1.0), 1.0)

        mixed = {}
        own |= {name: following(seen, name, 0) for name in batch.slotted}
        for target in batch.spec.objects:
            left = own | target.uncovered(own, Cover(covered, shares, batch.size))
            for name in target.names:
                parts = [target.as_part(each[name], n, 2) for n, each in enumerate((left, other))]
                mixed[name] = ops.concatenate(parts, axis=1)
        for target in batch.planes:
            mixed[target.key] = _pasted(*parts_of(batch, target, target.key, 2), covered=covered)
        weight = 1 - ops.mean(ops.cast(covered, "float32"), axis=(1, 2))
        return mixed | blended_labels(batch, weight)

    def _chosen(self, objects: Arrays, has_pixels: Tensor, batch: Batch, rng: Rng) -> Arrays:
        """The objects, with all but the ones to paste turned into padding."""
        slots = has_pixels.shape[1]
        for name, array in objects.items():
            if not may_match((array.shape[1],), (slots,)):
                raise ValueError(
                    f"CopyPaste needs a row of {name} for each instance mask, but there are "
                    f"{array.shape[1]} for {slots}. Pass them as (images, objects, {name}, 3)."
                )
        chosen = rng.chance(self.share, ops.shape(has_pixels)[1:]) & has_pixels
        for target in batch.spec.objects:
            allowed = target.may_paste(objects, batch.settings)
            chosen = chosen if allowed is None else chosen & allowed
        chosen = ops.barrier(chosen)

        def kept(array: Tensor) -> Tensor:
            marks = chosen[(..., *[None] * (len(array.shape) - 2))]
            return ops.where(marks, array, ops.zeros_like(array))

        return {name: kept(array) for name, array in objects.items()}


def _pasted(plain: Tensor, other: Tensor, *, covered: Tensor) -> Tensor:
    if not isinstance(plain, Script):
        return ops.where(covered[..., None], other, plain)
    pieces = [Piece(plain), Piece(other, stencil=covered)]
    return collage(pieces, plain.size, plain.channels, plain.dtype)
