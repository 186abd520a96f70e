"""The base of layers that hold other layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from keras_augment.arguments import describe, refuse
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.plan.batch import Batch
from keras_augment.engine.plan.branching import Branch, choose, common_sampling
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import LayerHooks, Step, spec_after


class Container(Augmentation):
    """A layer whose work is to run other layers."""

    def __init__(self, layers: Sequence[Augmentation], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(layers, list | tuple):
            raise refuse("layers", layers, "a list of keras_augment layers")
        for layer in layers:
            if not isinstance(layer, Augmentation):
                raise ValueError(
                    f"{type(self).__name__} holds keras_augment layers only, but received "
                    f"{describe(layer)}. Put other layers beside it in a keras.Sequential, or "
                    "subclass ka.ColorLayer or ka.GeometricLayer."
                )
        self.layers = tuple(layers)
        for layer in layers:
            self._follow(*layer._varying)

    def _check(self) -> None:
        """Raises for whatever is wrong already, before the input is known."""
        program = self._program  # making it checks the settings
        for view in program.views:
            keys = {*spec_after(self, Spec(view=view)).kinds, *dict(program.settings.targets)}
            if taken := keys & set(program.views):
                raise ValueError(f"{taken.pop()!r} is a key already, so a view needs another name.")

    def _children(self) -> Sequence[LayerHooks]:
        return self.layers

    def _sampling(self) -> str | None:
        if not self._fuse or any(layer.output_dtype for layer in self.layers):
            return None
        return common_sampling([layer._sampling() for layer in self.layers])

    def _in_order(self, batch: Batch, step: Step) -> Batch:
        for child in step.children:
            batch = child.run(batch)
        return batch

    def _train(self, batch: Batch, step: Step, rng: Any) -> tuple[Batch, dict[str, Tensor]]:
        """The batch when the layer applies, and what it drew."""
        return self._in_order(batch, step), {}

    def _infer(self, batch: Batch, step: Step) -> Batch:
        return self._in_order(batch, step)

    def _applied_to(self, batch: Batch, step: Step) -> Batch:
        if not batch.training:
            return self._infer(batch, step)
        rng, applied = step.begin(batch)
        after = self._spec_after(batch.spec)

        def train(part: Batch) -> Batch:
            result, drawn = self._train(part, step, rng)
            step.record(batch, drawn, applied)
            return replace(result, spec=after)

        def skip(part: Batch) -> Batch:
            return replace(self._infer(replace(part, training=False), step), training=True)

        if applied is None:
            return train(batch)
        branches = [Branch(skip, self._sampling()), Branch(train, self._sampling())]
        return choose(batch, ops.cast(applied, "int32"), branches, fuse=step.fuse)
