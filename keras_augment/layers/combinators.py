"""Layers that decide, for each image, which other layers run or in what order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.engine.base.container import Container
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.branching import Branch, agree, choose, describe
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step, spec_after
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.strengths import Chance


class OneOf(Container):
    """Applies one of its layers to each image. They must agree in output shape and range.

    At inference, and for skipped images, it passes its input on. If the layers change the shape or
    the range, it gives the first one's inference behaviour instead.

    Under XLA every alternative runs on the whole batch, though geometric ones share a resampling.
    The native kernel runs only what each image drew.

    Args:
        layers: The alternatives. Each keeps its own `p`. `Pipeline([])` changes nothing.
        weights: How likely each layer is, relative to the others. By default all are equal.
        p: The chance that an image gets one of them.
    """

    _native = _picks_one = True

    def __init__(
        self,
        layers: Sequence[Augmentation],
        *,
        weights: Sequence[float] | None = None,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(layers, p=p, **kwargs)
        if not layers:
            raise arguments.refuse("layers", layers, "a list of one or more layers")
        weights = [1.0] * len(layers) if weights is None else weights
        if not (
            arguments.is_sequence(weights, len(layers))
            and all(arguments.is_number(weight) and weight >= 0 for weight in weights)
            and sum(weights) > 0
        ):
            raise arguments.refuse("weights", weights, f"{len(layers)} numbers >= 0, not all 0")
        self._chances = tuple(map(float, weights))
        self._check()

    def _spec_after(self, spec: Spec) -> Spec:
        first, *others = outputs = [spec_after(layer, spec) for layer in self.layers]
        for layer, other in zip(self.layers[1:], others, strict=True):
            if not agree(first, other):
                raise ValueError(
                    f"The layers of OneOf must agree in output shape and range, but "
                    f"{type(self.layers[0]).__name__} gives {describe(first)} and "
                    f"{type(layer).__name__} gives {describe(other)}. "
                    "Move what changes the shape or range out of the OneOf."
                )
        skips_by_running = self.p != 1 and not others and not agree(spec, first)
        if skips_by_running and not Step.tree(self.layers[0]).draws:
            raise ValueError(
                f"p={self.p} would have no effect: {type(self.layers[0]).__name__} changes the "
                "shape or range, so every image needs it. For gray, use RandomGrayscale."
            )
        kinds = {name: kind for output in outputs for name, kind in output.kinds.items()}
        return replace(first, kinds=kinds, box_multiple=max(o.box_multiple for o in outputs))

    def _train(self, batch: Batch, step: Step, rng: Rng) -> tuple[Batch, Parameters]:
        index = rng.index(self._chances)
        branches = [Branch(child.run, child.sampling) for child in step.children]
        return choose(batch, index, branches, fuse=step.fuse), {"index": index}

    def _infer(self, batch: Batch, step: Step) -> Batch:
        after = self._spec_after(batch.spec)
        if not agree(batch.spec, after):
            batch = step.children[0].run(batch)
        return batch.with_targets_of(after)


class RandomOrder(Container):
    """Applies all of its layers, in a random order for each image.

    Each must keep the shape and the value range. The work grows with the square of their number.

    Args:
        layers: The layers. At inference they run in this order.
        p: The chance that an image is augmented. The others get the inference behaviour.
    """

    _native = True

    def __init__(self, layers: Sequence[Augmentation], *, p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(layers, p=p, **kwargs)
        if not layers:
            raise arguments.refuse("layers", layers, "a list of one or more layers")
        self._check()

    def _spec_after(self, spec: Spec) -> Spec:
        for layer in self.layers:
            output = spec_after(layer, spec)
            if output.box_multiple != spec.box_multiple:
                raise ValueError(
                    f"{type(layer).__name__} adds box slots. Move it out of RandomOrder."
                )
            if not agree(spec, output):
                raise ValueError(
                    f"The layers of RandomOrder must keep the shape and the range, "
                    f"but {type(layer).__name__} turns {describe(spec)} into {describe(output)}. "
                    "Move it out of the RandomOrder."
                )
            spec = replace(spec, kinds=output.kinds)
        return spec

    def _train(self, batch: Batch, step: Step, rng: Rng) -> tuple[Batch, Parameters]:
        count = len(step.children)
        order = rng.order(count)

        def branch(child: Step) -> Branch:  # every image meets each layer, in one turn or another
            return Branch(
                lambda part: child.run(replace(part, chosen=batch.chosen)), child.sampling
            )

        branches = [branch(child) for child in step.children]
        result = batch
        for turn in range(count):
            result = choose(result, order[:, turn], branches, fuse=step.fuse)
        return result, {"order": order}
