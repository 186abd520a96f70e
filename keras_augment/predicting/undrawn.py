"""Runs a plan as in training, for layers whose draws can come out in only one way.

Any bits then do for a draw, so these are zeros. Hashing a key would give the same images, but
ONNX cannot hold the hash.
"""

from collections.abc import Sequence

from keras_augment.backend import Tensor, ops
from keras_augment.engine.geometry.warps import Size
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.plan.passes import Plan
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.keys import Rng


def run_undrawn(plan: Plan, images: Tensor) -> Batch:
    """Takes a batch whose channels are last through the plan."""
    count, height, width, _ = ops.shape(images)
    keys = ops.broadcast_to(ops.constant(0, "int32"), (count,))
    size = Size.of(height, width)
    batch = Batch({"images": images}, size, plan.before, plan.settings, keys, None, training=True)
    for step in plan.steps:
        batch = _UndrawnStep.of(step).run(batch)
    return batch.resolved()


class _Zeros(Rng):
    """Draws whose bits are all 0."""

    def bits(self, shape: Sequence[Tensor] = ()) -> Tensor:
        return ops.broadcast_to(ops.constant(0, "int32"), (*ops.shape(self._keys), *shape))


class _UndrawnStep(Step):
    """A step that takes its draws from `_Zeros`, as do the steps inside it."""

    @classmethod
    def of(cls, step: Step) -> Step:
        return cls(**{**vars(step), "children": tuple(map(cls.of, step.children))})

    def begin(self, batch: Batch) -> tuple[Rng, Tensor | None]:
        rng = _Zeros(batch.keys)
        return rng, None if self.layer.p == 1 else rng.chance(self.layer.p)
