"""The base class of layers that change pixel values."""

from collections.abc import Sequence
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.geometric import shape_parameters
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.geometry.warps import Size, per_image
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.strengths import Chance
from keras_augment.native.script import Colors, Instruction
from keras_augment.targets.value_range import ValueRange


class ColorLayer(Augmentation):
    """A layer that is a function of the images and of what was drawn for each.

    Define `adjust`, and `draw` if the layer is random. Masks, boxes and keypoints stay as they are.

    Args:
        clip: Whether to clip the result to the value range.
        **kwargs: `p`, and the arguments that all layers share.

    Attributes:
        needs_range: Clear it if `adjust` makes no use of the value range.
        needs_rgb: Set it to refuse images that do not have three channels.
    """

    needs_range = True
    needs_rgb = False
    _fixed_clip: bool | None = None  # set by layers that leave no choice about clipping

    def __init__(self, *, clip: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if self._fixed_clip is not None and "clip" in self._constructor_call.kwargs:
            raise TypeError(f"{type(self).__name__} takes no `clip`. Leave it out.")
        self.clip = arguments.flag("clip", clip) if self._fixed_clip is None else self._fixed_clip

    def draw(self, rng: Rng, size: Size) -> Parameters:
        """Draws named parameters, with one value for each image of the given size."""
        return {}

    def adjust(self, images: Tensor, params: Parameters, value_range: ValueRange) -> Tensor:
        """Returns the changed images. They are float32, batched and channels last.

        Parameters that have one value per image broadcast against them.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `adjust`.")

    def _draw_for(self, batch: Batch, rng: Rng) -> Parameters:
        """`draw`, for a layer that needs to see more of the batch than its size."""
        return self.draw(rng, batch.size)

    def _instructions(self, params: Parameters, colors: Colors) -> Sequence[Instruction]:
        """What `adjust` does, for the native kernel. Parameters have their drawn shapes."""
        raise NotImplementedError

    def _rests(self) -> bool:
        return self._draws()

    def _draws(self) -> bool:
        return type(self).draw is not ColorLayer.draw

    def _spec_after(self, spec: Spec) -> Spec:
        if self.needs_rgb:
            spec.require_rgb(type(self).__name__)
        if self.needs_range or self.clip:
            spec.require_range(type(self).__name__)
        return spec

    def _applied_to(self, batch: Batch, step: Step) -> Batch:
        params, applied = {}, None
        if self._draws():
            if not batch.training:
                return batch
            rng, applied = step.begin(batch)
            params = self._draw_for(batch, rng)
            step.record(batch, params, applied)
        after = self._spec_after(batch.spec)
        value_range = batch.spec.value_range or (-float("inf"), float("inf"))
        channels, limits = after.channels, after.value_range or value_range
        if batch.is_scripted:
            instructions = self._instructions(params, Colors(*value_range, self.clip, batch.size))
            gated = [instruction.only(applied) for instruction in instructions]
            return batch.instructed(batch.colored, gated, channels=channels)
        shaped = shape_parameters(params, 4)

        def adjust(images: Tensor) -> Tensor:
            adjusted = self.adjust(images, shaped, value_range)
            if adjusted.shape[-1] not in (None, channels):
                raise ValueError(f"{type(self).__name__}.adjust must return {channels} channel(s).")
            if self.clip:
                adjusted = ops.clip(adjusted, *limits)
            if applied is None:
                return adjusted
            return ops.where(per_image(applied, 4), adjusted, images)

        return batch.map_images(adjust)


class SwitchLayer(ColorLayer):
    """A colour layer whose only draw is whether it applies."""

    _fixed_clip = False

    def __init__(self, *, p: Chance = 1.0, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)

    def _draws(self) -> bool:
        return True
