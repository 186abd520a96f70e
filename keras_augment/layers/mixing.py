"""Layers that mix each image with those that follow it in the batch."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine import sampling
from keras_augment.engine.batch import Batch, Parameters
from keras_augment.engine.branching import pick
from keras_augment.engine.geometry import Size, Trace, grid, per_image
from keras_augment.engine.keys import Rng
from keras_augment.engine.layer import Augmentation
from keras_augment.engine.points import BOX_LABELS, BOX_VISIBILITY, BOXES, KEYPOINTS, clip_boxes
from keras_augment.engine.ranges import RangeLike, as_range
from keras_augment.engine.spec import HOLES, IMAGE, INSTANCES, MAP, MASK, Spec
from keras_augment.engine.step import Step
from keras_augment.layers import rectangles

_QUANTILES = 4096
_TILED = ("labels", BOXES, BOX_LABELS, BOX_VISIBILITY)


@functools.lru_cache(maxsize=16)  # uncompiled code draws on every call
def _beta_quantiles(alpha: float) -> np.ndarray:
    """Equally likely values of Beta(alpha, alpha). A table gives every backend the same draws."""
    power = min(alpha, 1.0)  # in x ** power, the density has no pole at 0
    x = 0.5 * np.linspace(0, 1, 2**16) ** (1 / power)
    density = (2 * x) ** (alpha - power) * (2 - 2 * x) ** (alpha - 1)
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    lower = np.interp((np.arange(_QUANTILES // 2) + 0.5) / (_QUANTILES // 2), mass / mass[-1], x)
    return np.concatenate([lower, 1 - lower[::-1]])


def _ahead(batch: Batch, steps: Tensor) -> Tensor:
    """The row of the image `steps` further on in the batch, which wraps around."""
    rows = ops.arange(batch.count)
    rows = rows if isinstance(steps, int) else per_image(rows, 3)
    return (rows + steps * batch.frames) % ops.maximum(batch.count, 1)


def _following(batch: Batch, name: str, steps: int = 1) -> Tensor:
    array = sampling.indexable(batch.arrays[name])
    return ops.barrier(ops.take(array, _ahead(batch, steps))) if steps else array


def _blended(batch: Batch, name: str, weight: Tensor) -> Tensor:
    own, other = (ops.cast(_following(batch, name, steps), "float32") for steps in (0, 1))
    return other + (own - other) * per_image(weight, len(own.shape))


class _Mixing(Augmentation):
    """The base of layers that make each image from several."""

    _mixes = True

    def __init__(self, num_classes: int | None, p: float, **kwargs: Any) -> None:
        super().__init__(p=p, **kwargs)
        self.num_classes = arguments.optional_integer("num_classes", num_classes, 2)
        self._num_classes = self.num_classes

    def _rests(self) -> bool:
        return True

    def _draw(self, rng: Rng, size: Size) -> Parameters:
        raise NotImplementedError

    def _mix(self, batch: Batch, params: Parameters) -> Arrays:
        raise NotImplementedError

    def _refuse(self, spec: Spec, names: list[str]) -> None:
        names = [*names, *spec.names(INSTANCES)]
        if present := [name.split("/")[0] for name in names if name in spec.kinds]:
            raise ValueError(
                f"{type(self).__name__} cannot keep {present[0]!r} right. Leave that key out. "
                "CutMix carries segmentation masks, and Mosaic those and boxes."
            )

    def _require(self, spec: Spec, names: list[str]) -> None:
        if spec.dtype is not None and not set(names) & set(spec.kinds):
            raise ValueError(
                f"{type(self).__name__} mixes targets too, but received no labels. Call it on "
                "{'images': images, 'labels': labels}, or pass it to source.dataset. To mix "
                "the `y` of `fit` on the device, use ka.AugmentedModel."
            )

    def _apply(self, batch: Batch, step: Step) -> Batch:
        after = self._spec_after(batch.spec)
        if not batch.training:
            return batch.with_targets_of(after)
        batch = batch.resolved()
        rng, applied = step.begin(batch)
        params = {name: ops.barrier(value) for name, value in self._draw(rng, batch.size).items()}
        step.record(batch, params, applied)
        if "images" not in batch.arrays:
            return batch
        mixed = self._mix(batch, params)
        if applied is not None:
            plain, index = batch.with_targets_of(after), ops.cast(applied, "int32")
            mixed = {n: pick(index, [_following(plain, n, 0), a]) for n, a in mixed.items()}
        return batch.updated(mixed)


class MixUp(_Mixing):
    """Blends each image, and its label, with the next in the batch.

    Labels come out as float32 weights of each class, at inference too.

    Args:
        alpha: The image's own weight is drawn from Beta(alpha, alpha).
        num_classes: Needed for integer labels.
        p: The chance that an image is mixed.
    """

    def __init__(
        self, *, alpha: float = 0.2, num_classes: int | None = None, p: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(num_classes, p, **kwargs)
        self.alpha = arguments.number("alpha", alpha, 0.01, 100)

    def _spec_after(self, spec: Spec) -> Spec:
        self._refuse(spec, [BOXES, KEYPOINTS, *spec.names(MASK, MAP)])
        self._require(spec, ["labels"])
        return spec

    def _draw(self, rng: Rng, size: Size) -> Parameters:
        return {"weight": rectangles.look_up(rng.bits(), _beta_quantiles(self.alpha))}

    def _mix(self, batch: Batch, params: Parameters) -> Arrays:
        names = ["labels", *batch.names(IMAGE, HOLES)]
        return {name: _blended(batch, name, params["weight"]) for name in names}


class CutMix(_Mixing):
    """Pastes a rectangle of the next image in the batch into each image, and into its masks.

    Labels come out as float32 weights of each class, by the area really pasted. With masks, which
    label each pixel, no other labels are needed.

    Args:
        alpha: The rectangle's share of the image, before the border cuts it, is drawn from
            Beta(alpha, alpha).
        num_classes: Needed for integer labels.
        p: The chance that an image is mixed.
    """

    def __init__(
        self, *, alpha: float = 1.0, num_classes: int | None = None, p: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(num_classes, p, **kwargs)
        self.alpha = arguments.number("alpha", alpha, 0.01, 100)

    def _spec_after(self, spec: Spec) -> Spec:
        self._refuse(spec, [BOXES, KEYPOINTS])
        self._require(spec, ["labels", *spec.names(MASK)])
        return spec

    def _draw(self, rng: Rng, size: Size) -> Parameters:
        share = rectangles.look_up(rng.bits(), np.sqrt(_beta_quantiles(self.alpha)))

        def span(side: Tensor) -> tuple[Tensor, Tensor]:
            length = ops.round(share * side)
            start = rng.integers(0.0, side - 1) - ops.floor(length / 2)
            first = ops.maximum(start, 0.0)
            return first, ops.minimum(start + length, side) - first

        (top, height), (left, width) = span(size.height), span(size.width)
        weight = 1 - height * width / (size.height * size.width)
        return {"top": top, "left": left, "height": height, "width": width, "weight": weight}

    def _mix(self, batch: Batch, params: Parameters) -> Arrays:
        window = {name: params[name] for name in ("top", "left", "height", "width")}
        pasted = rectangles.covers(*grid(batch.size), **window)[..., None]
        mixed = {
            name: ops.where(pasted, _following(batch, name), _following(batch, name, 0))
            for name in batch.names(IMAGE, MASK, MAP, HOLES)
        }
        if "labels" in batch.arrays:
            mixed["labels"] = _blended(batch, "labels", params["weight"])
        return mixed


class Mosaic(_Mixing):
    """Tiles each image and the next three in the batch around a random point, with their targets.

    Each is shrunk, in proportion, until it just covers its tile, and is cut on the sides away from
    the point. The size stays, and there are four times the box slots, at inference too. Any labels
    come out as float32 weights of each class, by area.

    Args:
        center: The point's place along each axis, as a fraction of the side: a number, a
            `(low, high)` pair or a `Choice`.
        num_classes: Needed where images have integer labels. Boxes' labels do not need it.
        p: The chance that an image becomes a mosaic.
    """

    def __init__(
        self,
        *,
        center: RangeLike = (0.25, 0.75),
        num_classes: int | None = None,
        p: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, p, **kwargs)
        self.center = as_range("center", center, single="exact", low=0.05, high=0.95)

    def _spec_after(self, spec: Spec) -> Spec:
        self._refuse(spec, [KEYPOINTS])
        self._require(spec, ["labels", BOXES, *spec.names(MASK, MAP)])
        return replace(spec, box_multiple=spec.box_multiple * 4)

    def _draw(self, rng: Rng, size: Size) -> Parameters:
        table = rectangles.levels(self.center)
        y, x = (ops.round(rectangles.look_up(rng.bits(), table) * side) for side in size)
        return {"center_x": x, "center_y": y}

    def _mix(self, batch: Batch, params: Parameters) -> Arrays:
        size, (x, y) = batch.size, grid(batch.size)
        point_x, point_y = per_image(params["center_x"], 3), per_image(params["center_y"], 3)

        def tile(right: Tensor, lower: Tensor) -> tuple[Size, Tensor]:
            """A tile's size, and the scale of the image in it. The arguments are 0 or 1."""
            height = ops.abs(lower * size.height - point_y)
            width = ops.abs(right * size.width - point_x)
            scale = ops.maximum(height / size.height, width / size.width)
            return Size(height, width), ops.maximum(scale, 1e-3)

        right, lower = ops.cast(x >= point_x, "float32"), ops.cast(y >= point_y, "float32")
        scale = tile(right, lower)[1]
        x = ops.clip(
            (x + 0.5 - point_x) / scale + (1 - right) * size.width - 0.5, 0.0, size.width - 1
        )
        y = ops.clip(
            (y + 0.5 - point_y) / scale + (1 - lower) * size.height - 0.5, 0.0, size.height - 1
        )
        donors = ops.barrier(_ahead(batch, ops.cast(right + 2 * lower, "int32")))
        nearest = Trace(*(ops.floor(position + 0.501) for position in (x, y)))  # ties go one way
        mixed = {}
        for name in batch.names(IMAGE, MASK, MAP, HOLES):
            blend = batch.spec.kinds[name] in (IMAGE, MAP)
            trace = Trace(x, y) if blend else nearest
            mixed[name] = sampling.sample(
                _following(batch, name, 0), trace, blend=blend, donors=donors
            )

        parts: list[Arrays] = []
        for steps, (lower, right) in enumerate([(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0)]):
            (height, width), scale = tile(right, lower)
            part = {n: _following(batch, n, steps) for n in _TILED if n in batch.arrays}
            if "labels" in part:
                part["labels"] = (
                    part["labels"] * (height * width / (size.height * size.width))[:, 0]
                )
            if BOXES in part:
                cut = (
                    (1 - right) * (size.width * scale - width),
                    (1 - lower) * (size.height * scale - height),
                )
                boxes = part[BOXES] * scale - ops.concatenate(cut * 2, axis=2)
                boxes, share = clip_boxes(boxes, Size(height[:, 0], width[:, 0]))
                part[BOXES] = boxes + ops.concatenate(
                    [right * point_x, lower * point_y] * 2, axis=2
                )
                part[BOX_VISIBILITY] = part[BOX_VISIBILITY] * share
            parts.append(part)
        for name in parts[0]:
            arrays = [part[name] for part in parts]
            mixed[name] = sum(arrays) if name == "labels" else ops.concatenate(arrays, axis=1)
        return mixed
