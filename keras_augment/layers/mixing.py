"""MixUp and CutMix, which take a share of each image from the next one in the batch."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.geometry.resampling import layered
from keras_augment.engine.geometry.warps import grid
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers import rectangles
from keras_augment.layers.mixer import (
    Mixer,
    blended,
    blended_labels,
    following,
    parts_of,
    side_by_side,
)

_QUANTILES = 4096


@functools.lru_cache(maxsize=16)  # uncompiled code draws on every call
def _beta_quantiles(alpha: float) -> np.ndarray:
    """Equally likely values of Beta(alpha, alpha). A table gives every backend the same draws."""
    power = min(alpha, 1.0)  # in x ** power, the density has no pole at 0
    x = 0.5 * np.linspace(0, 1, 2**16) ** (1 / power)
    density = (2 * x) ** (alpha - power) * (2 - 2 * x) ** (alpha - 1)
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    lower = np.interp((np.arange(_QUANTILES // 2) + 0.5) / (_QUANTILES // 2), mass / mass[-1], x)
    return np.concatenate([lower, 1 - lower[::-1]])


class MixUp(Mixer):
    """Blends each image, and its label, with the next in the batch.

    Labels come out as float32 weights of each class, at inference too. Boxes, keypoints and
    instance masks come out with twice the slots, which hold the objects of both images.

    Args:
        alpha: The image's own weight is drawn from Beta(alpha, alpha). It defaults to 0.2. With
            objects it defaults to 32, as in YOLO, so that both images stay in plain view.
        num_classes: Of integer labels. Defaults to the source's.
        p: The chance that an image is mixed.
    """

    _native = True

    def __init__(
        self,
        *,
        alpha: float | None = None,
        num_classes: int | None = None,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, p=p, **kwargs)
        self.alpha = None if alpha is None else arguments.number("alpha", alpha, 0.01, 100)

    def _spec_after(self, spec: Spec) -> Spec:
        planes = (target for target in spec.targets if target.is_plane and target.is_resampled)
        self._refuse([target for target in planes if not (target.fades or target.has_layers)])
        self._require(spec, lambda target: target.per_image or target.per_object)
        return replace(spec, box_multiple=spec.box_multiple * (2 if spec.objects else 1))

    def _draw(self, rng: Rng, batch: Batch) -> Parameters:
        alpha = self.alpha or (32.0 if batch.spec.objects else 0.2)
        return {"weight": rectangles.look_up(rng.bits(), _beta_quantiles(alpha))}

    def _mix(self, batch: Batch, params: Parameters, step: Step) -> Arrays:
        names = [target.key for target in batch.targets if target.fades]
        mixed = {name: blended(batch, name, params["weight"]) for name in names}
        for target in (target for target in batch.targets if target.has_layers):
            mixed[target.key] = layered(parts_of(batch, target, target.key, 2))
        return mixed | side_by_side(batch, [t for t in batch.targets if t.per_object], 2)


class CutMix(Mixer):
    """Pastes a rectangle of the next image in the batch into each image, and into its masks.

    Labels come out as float32 weights of each class, by the area really pasted. With masks, which
    label each pixel, no other labels are needed.

    Args:
        alpha: The rectangle's share of the image, before the border cuts it, is drawn from
            Beta(alpha, alpha).
        num_classes: Of integer labels. Defaults to the source's.
        p: The chance that an image is mixed.
    """

    _native = True

    def __init__(
        self, *, alpha: float = 1.0, num_classes: int | None = None, p: Chance = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(num_classes, p=p, **kwargs)
        self.alpha = arguments.number("alpha", alpha, 0.01, 100)

    def _spec_after(self, spec: Spec) -> Spec:
        self._refuse(spec.objects)
        self._require(spec, lambda target: target.holds_classes)
        return spec

    def _draw(self, rng: Rng, batch: Batch) -> Parameters:
        size = batch.size
        share = rectangles.look_up(rng.bits(), np.sqrt(_beta_quantiles(self.alpha)))

        def span(side: Tensor) -> tuple[Tensor, Tensor]:
            length = ops.round(share * side)
            start = rng.integers(0.0, side - 1) - ops.floor(length / 2)
            first = ops.maximum(start, 0.0)
            return first, ops.minimum(start + length, side) - first

        (top, height), (left, width) = span(size.height), span(size.width)
        weight = 1 - height * width / (size.height * size.width)
        return {"top": top, "left": left, "height": height, "width": width, "weight": weight}

    def _mix(self, batch: Batch, params: Parameters, step: Step) -> Arrays:
        window = {name: params[name] for name in ("top", "left", "height", "width")}
        arrays = {target.key: batch.arrays[target.key] for target in batch.planes}
        if batch.is_scripted:
            mixed = {
                name: replace(script.mixed(0.0, [*window.values()]), dtype=script.dtype)
                for name, script in arrays.items()
            }
        else:
            pasted = rectangles.covers(*grid(batch.size), **window)[..., None]
            mixed = {
                name: ops.where(pasted, following(batch, name), following(batch, name, 0))
                for name in arrays
            }
        return mixed | blended_labels(batch, params["weight"])
