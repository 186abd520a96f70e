"""The base of layers that mix each image with those that follow it in the batch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.geometry.resampling import pick
from keras_augment.engine.geometry.warps import per_image
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.keys import Rng
from keras_augment.native.script import Script
from keras_augment.targets.base import Target
from keras_augment.targets.blended import Blended


def following(batch: Batch, name: str, steps: int = 1) -> Tensor:
    """For each image, an array of the image that is `steps` further on. The batch wraps around."""
    array = batch.arrays[name]
    if isinstance(array, Script):
        return array.ahead(steps) if steps else array
    if not steps:
        return ops.indexable(array)
    rows = (ops.arange(batch.count) + steps * batch.frames) % ops.maximum(batch.count, 1)
    return ops.barrier(ops.take(ops.indexable(array), rows))


def parts_of(batch: Batch, target: Target, name: str, count: int) -> list[Tensor]:
    """One of a target's arrays for each image and for those after it, ready to be joined."""
    return [target.as_part(following(batch, name, n), n, count) for n in range(count)]


def side_by_side(batch: Batch, targets: Sequence[Target], count: int) -> Arrays:
    """These targets of each image and of those after it, joined along their second axis."""
    return {
        name: ops.concatenate(parts_of(batch, target, name, count), axis=1)
        for target in targets
        for name in target.names
    }


def blended(batch: Batch, name: str, weight: Tensor) -> Tensor:
    """`weight` times each image's own array, and the rest from the next image's."""
    if isinstance(batch.arrays[name], Script):
        return batch.arrays[name].mixed(weight)
    own, other = (ops.cast(following(batch, name, steps), "float32") for steps in (0, 1))
    return other + (own - other) * per_image(weight, len(own.shape))


def blended_labels(batch: Batch, weight: Tensor) -> Arrays:
    """The labels, and whatever else goes with a whole image."""
    return {t.key: blended(batch, t.key, weight) for t in batch.targets if t.per_image}


class Mixer(Augmentation):
    """The base of layers that make each image from several of its batch.

    They need shuffled batches. In training they raise an error for a single image, or if there is
    no target. To build a model that serves images alone, call its pipeline with `training=False`.

    Labels come out as float32 weights of each class, at inference too. Integer labels need
    `num_classes`, unless a source gives it. Float labels of shape `(N, 1)`, as for a sigmoid, are
    mixed as numbers. The label -1 gives every class the weight 0. Any other label that is no class
    is an error, or NaN where the values cannot be read, as in a compiled step.

    "iscrowd" and "difficult" stay in step with their objects. Keypoints need their third column,
    whose 0 marks hidden points and empty slots. Those of shape `(K, 3)` come out as
    `(objects, K, 3)`.

    Weights and side inputs:
        In a source's `dataset` and `examples`, and in a `ka.AugmentedModel`, these rules hold. When
        you call a pipeline yourself, only the keys that it declares "blended" are blended.

        - Sample weights, class weights and further floats are blended as the label is, and come out
          as float32. So pass a category as a one-hot vector.
        - Further integers may be codes, so they are an error in training until `targets` declares
          them "blended" or "unchanged". Text in `x` and lists of varying length must be
          "unchanged".
        - "names", "original_sizes", "image_ids" and text in `y` stay those of the first image.

        None of these counts as the target that a mixer needs. An image of weight 0 still shows in
        the images that it is mixed into, so leave it out with `subset`.
    """

    _mixes = True

    def __init__(self, num_classes: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = arguments.optional_integer("num_classes", num_classes, 2)
        self._num_classes = self.num_classes

    def _rests(self) -> bool:
        return True

    def _draw(self, rng: Rng, batch: Batch) -> Parameters:
        raise NotImplementedError

    def _mix(self, batch: Batch, params: Parameters, step: Step) -> Arrays:
        raise NotImplementedError

    def _unmixed(self, batch: Batch, step: Step) -> Batch:
        """What the images that it does not mix become."""
        return batch

    def _refuse(self, targets: Sequence[Target]) -> None:
        if targets:
            raise ValueError(
                f"{type(self).__name__} cannot keep {targets[0].key!r} right. Leave that "
                "key out. CutMix carries segmentation masks, MixUp carries boxes, keypoints and "
                "instance masks, and Mosaic and CopyPaste carry all of them."
            )

    def _require(self, spec: Spec, teaches: Callable[[Target], bool]) -> None:
        # A weight or a side input is mixed too, but says nothing of what the image shows.
        targets = (target for target in spec.targets if not isinstance(target, Blended))
        if spec.needs_targets and not any(map(teaches, targets)):
            raise ValueError(
                f"{type(self).__name__} mixes targets too, but received no labels. Call it on "
                "{'images': images, 'labels': labels}, or name a target in the `y` of "
                "source.dataset, such as y='bounding_boxes'. To mix the `y` of `fit` on the "
                "device, use ka.AugmentedModel. To serve images alone, pass training=False."
            )

    def _applied_to(self, batch: Batch, step: Step) -> Batch:
        after = self._spec_after(batch.spec)
        for target in batch.targets:
            target.check_mixable(batch.arrays, type(self).__name__)
        if not batch.training:
            return self._unmixed(batch.with_targets_of(after), step)
        batch = batch.resolved()
        rng, applied = step.begin(batch)
        params = {name: ops.barrier(value) for name, value in self._draw(rng, batch).items()}
        step.record(batch, params, applied)
        plain = self._unmixed(batch, step)
        if "images" not in batch.arrays:
            return plain
        mixed = self._mix(batch, params, step)
        if applied is not None:
            plain, index = plain.with_targets_of(after).resolved(), ops.cast(applied, "int32")
            mixed = {n: pick(index, [following(plain, n, 0), a]) for n, a in mixed.items()}
        return replace(batch.updated(mixed), size=plain.size)
