"""Blanks parts of images, for inpainting and as random erasing."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.batch import Batch, Parameters
from keras_augment.engine.geometry import Size, grid, per_image
from keras_augment.engine.keys import Rng
from keras_augment.engine.layer import Augmentation
from keras_augment.engine.ranges import Choice, Range, RangeLike, as_range
from keras_augment.engine.spec import HOLES, IMAGE, Spec
from keras_augment.engine.step import Step
from keras_augment.engine.strengths import Chance
from keras_augment.layers import rectangles
from keras_augment.native.script import Colors

MASKS = "inpaint_masks"
_ASPECT = (0.3, 3.3)
_SEGMENTS = 5  # in a stroke
_SURVEY = 48  # the side of the coarse grid on which a stroke's width is fitted to its area


class RandomInpaintMask(Augmentation):
    """Blanks a random part of each image.

    With dict input it also returns `inpaint_masks`, which is 1 where pixels were blanked and 0
    elsewhere. Other targets stay as they are.

    Args:
        area: The blanked fraction of the image: a number, a `(low, high)` pair or a `Choice`.
        shape: "square", "rectangle" or "strokes" (free-form).
        num_holes: The number of shapes, which share the area among them. Squares and rectangles may
            overlap, and then blank less in all.
        aspect: A rectangle's width over its height, drawn log-uniformly.
        fill_value: One number, one per channel, or "noise": uniform over the value range, or
            standard normal after a standardization.
        p: The chance that an image is masked.
    """

    _native = True

    def __init__(
        self,
        *,
        area: RangeLike,
        shape: str = "square",
        num_holes: int = 1,
        aspect: RangeLike = _ASPECT,
        fill_value: float | Sequence[float] | str = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(p=p, **kwargs)
        self.area = as_range("area", area, single="exact", low=0, high=1)
        self.shape = arguments.one_of("shape", shape, ("square", "rectangle", "strokes"))
        self._native = self._native and shape != "strokes"
        self.num_holes = arguments.integer("num_holes", num_holes, 1, 64)
        self.aspect = as_range("aspect", aspect, single="exact", low=0.01, high=100)
        if shape != "rectangle" and self.aspect != _ASPECT:
            raise arguments.refuse("aspect", aspect, "left out unless shape='rectangle'")
        self._noise = isinstance(fill_value, str)
        if self._noise and fill_value != "noise":
            raise arguments.refuse(
                "fill_value", fill_value, "a number, one per channel, or 'noise'"
            )
        self.fill_value = () if self._noise else arguments.per_channel("fill_value", fill_value)

    def _rests(self) -> bool:
        return True

    def _spec_after(self, spec: Spec) -> Spec:
        spec.require_per_channel("RandomInpaintMask", "fill_value", self.fill_value)
        if self._noise and not spec.range_lost_to:
            spec.require_range("RandomInpaintMask with noise")
        return replace(spec, kinds={**spec.kinds, MASKS: HOLES})

    def _apply(self, batch: Batch, step: Step) -> Batch:
        batch = batch.with_targets_of(self._spec_after(batch.spec))
        if not batch.training:
            return batch
        batch = batch.resolved()
        rng, applied = step.begin(batch)
        draw = self._draw_strokes if self.shape == "strokes" else self._draw_rectangles
        params = {name: ops.barrier(value) for name, value in draw(rng, batch.size).items()}
        step.record(batch, params, applied)
        if "images" not in batch.arrays:
            return batch
        if batch.is_scripted:
            return self._instruct(batch, rng, params, applied)
        blank = self._paint(params, batch.size)
        if applied is not None:
            blank = blank & per_image(applied, 3)
        blank = ops.barrier(blank)[..., None]
        fill = self._fill(rng, batch.spec, ops.shape(batch.arrays["images"])[1:])
        masks = ops.where(blank, 1.0, ops.cast(batch.arrays[MASKS], "float32"))
        return batch.map_images(lambda x: ops.where(blank, fill, x)).updated({MASKS: masks})

    def _instruct(
        self, batch: Batch, rng: Rng, params: Parameters, applied: Tensor | None
    ) -> Batch:
        """What `_apply` does to the pixels, for the native kernel."""
        sides = [params[name] for name in ("top", "left", "height", "width")]
        holes = [[side[:, hole] for side in sides] for hole in range(self.num_holes)]
        colors = Colors(*(batch.spec.value_range or (0.0, 0.0)))
        if self._noise:
            noise, key = "uniform" if batch.spec.value_range else "normal", rng._next_key()
            fills = [colors.erase_with_noise(hole, noise, key) for hole in holes]
        else:
            fills = [colors.erase(hole, tuple(self.fill_value)) for hole in holes]
        batch = batch.instructed(IMAGE, [fill.only(applied) for fill in fills])
        return batch.instructed(HOLES, [colors.erase(hole, 1.0).only(applied) for hole in holes])

    def _fill(self, rng: Rng, spec: Spec, shape: Sequence[Tensor]) -> Tensor:
        if not self._noise:
            return ops.constant(self.fill_value)
        return rng.uniform(*spec.value_range, shape) if spec.value_range else rng.normal(shape)

    def _paint(self, params: Parameters, size: Size) -> Tensor:
        x, y = grid(size)
        if self.shape == "strokes":
            return _squared_distance(x, y, params) < per_image(params["squared_radius"], 3)
        holes = (
            rectangles.covers(x, y, **{name: value[:, hole] for name, value in params.items()})
            for hole in range(self.num_holes)
        )
        return functools.reduce(operator.or_, holes)

    def _draw_rectangles(self, rng: Rng, size: Size) -> Parameters:
        area: Range
        if isinstance(self.area, Choice):
            area = Choice([value / self.num_holes for value in self.area.values])
        else:
            area = (self.area[0] / self.num_holes, self.area[1] / self.num_holes)
        aspect = (1.0, 1.0) if self.shape == "square" else self.aspect
        sides = rectangles.draw_sides(rng, size, area, aspect, (self.num_holes,))
        return rectangles.place(rng, size, *rectangles.fit_inside(*sides, size))

    def _draw_strokes(self, rng: Rng, size: Size) -> Parameters:
        def wander(side: Tensor) -> Tensor:
            reach = ops.floor(side / 3)
            steps = rng.integers(-reach, reach, (self.num_holes, _SEGMENTS + 1))
            path = rng.integers(0.0, side - 1, (self.num_holes, 1)) + ops.cumsum(steps, axis=2)
            period = ops.maximum(2 * side - 2, 1.0)  # bounce off the borders
            return ops.barrier(ops.minimum(path % period, period - path % period))

        params = {"x": wander(size.width), "y": wander(size.height)}
        wanted = rectangles.look_up(rng.bits(), rectangles.levels(self.area) * _SURVEY**2)
        spots = ops.arange(_SURVEY, "float32") * 2 + 1
        x, y = (ops.floor(spots * side / (2 * _SURVEY) + 0.001) for side in size[::-1])
        distances = _squared_distance(x[None, None, :], y[None, :, None], params)
        # Bisects for the radius. The odd offset keeps it off the distances that pixels can have.
        low, high = wanted * 0, wanted * 0 + size.height + size.width
        for _ in range(12):
            middle = (low + high) / 2
            inside = distances < per_image(middle * middle, 3) + 0.0137
            enough = ops.sum(ops.cast(inside, "float32"), axis=(1, 2)) >= wanted
            low, high = ops.where(enough, low, middle), ops.barrier(ops.where(enough, middle, high))
        return {**params, "squared_radius": ops.where(wanted > 0, high * high + 0.0137, 0.0)}


def _squared_distance(x: Tensor, y: Tensor, params: Parameters) -> Tensor:
    """From each pixel of a grid to the nearest stroke."""
    distances = []
    for segment in range(_SEGMENTS):
        x0, x1, y0, y1 = (
            params[a][:, :, segment + end, None, None] for a in "xy" for end in (0, 1)
        )
        dx, dy, px, py = x1 - x0, y1 - y0, x[:, None] - x0, y[:, None] - y0
        along = ops.clip((px * dx + py * dy) / ops.maximum(dx * dx + dy * dy, 1.0), 0.0, 1.0)
        px, py = px - along * dx, py - along * dy
        distances.append(px * px + py * py)
    return ops.barrier(ops.min(functools.reduce(ops.minimum, distances), axis=1))
