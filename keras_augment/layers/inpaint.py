"""Blanks parts of images, for inpainting and as random erasing."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.backend import Tensor, ops
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.geometry.warps import Rectangle, Size, grid, per_image
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import Choice, Range, RangeLike, as_range, as_whole_range
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers import rectangles
from keras_augment.native.script import Colors, Instruction, noise_filling, plain_filling
from keras_augment.targets.table import HOLES

_ASPECT = (0.3, 3.3)
_SEGMENTS = 5  # in a stroke
_SURVEY = 48  # the side of the coarse grid on which a stroke's width is fitted to its area


class RandomInpaintMask(Augmentation):
    """Blanks a random part of each image, as random erasing, cutout and coarse dropout do.

    For cutout, pass an `area` alone. For random erasing, add `shape="rectangle"` and
    `fill_value="noise"`. For coarse dropout, add `num_holes`.

    With dict input it also returns `inpaint_masks`, of shape `(H, W, 1)`, which is 1 where pixels
    were blanked and 0 elsewhere. Other targets stay as they are.

    Args:
        area: The blanked fraction of the image: a number, a `(low, high)` pair or a `Choice`.
        shape: "square", "rectangle" or "strokes" (free-form).
        num_holes: How many shapes, from 1 to 64: a number, a `(low, high)` pair or a `Choice`. They
            share the area. Squares and rectangles may overlap, and then blank less in all.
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
        num_holes: RangeLike = 1,
        aspect: RangeLike = _ASPECT,
        fill_value: float | Sequence[float] | str = 0.0,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(p=p, **kwargs)
        self.area = as_range("area", area, single="exact", low=0, high=1)
        self.shape = arguments.one_of("shape", shape, ("square", "rectangle", "strokes"))
        counts = as_whole_range("num_holes", num_holes, single="exact", low=1, high=64)
        self._most_holes = int(max(counts.values))
        self.num_holes = counts if len(counts.values) > 1 else self._most_holes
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
        return spec.with_target(HOLES)

    def _applied_to(self, batch: Batch, step: Step) -> Batch:
        batch = batch.with_targets_of(self._spec_after(batch.spec))
        if not batch.training:
            return batch
        batch = batch.resolved()
        rng, applied = step.begin(batch)
        params = {name: ops.barrier(value) for name, value in self._draw(rng, batch).items()}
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
        masks = ops.where(blank, 1.0, ops.cast(batch.arrays[HOLES.key], "float32"))
        return batch.map_images(lambda x: ops.where(blank, fill, x)).updated({HOLES.key: masks})

    def _instruct(
        self, batch: Batch, rng: Rng, params: Parameters, applied: Tensor | None
    ) -> Batch:
        """What `_applied_to` does to the pixels, for the native kernel."""
        colors = Colors(*(batch.spec.value_range or (0.0, 0.0)))

        def blanking(filling: Sequence[Tensor]) -> list[Instruction]:
            if self.shape == "strokes":
                corners = ops.stack([params["x"], params["y"]], axis=3)
                return [colors.strokes(params["covered"], corners, filling).only(applied)]
            holes = self._rectangles(params)
            return [colors.erase(hole, filling).only(applied) for hole in holes]

        filling = plain_filling(self.fill_value)
        if self._noise:
            filling = noise_filling(
                "uniform" if batch.spec.value_range else "normal", rng._next_key()
            )
        batch = batch.instructed(batch.colored, blanking(filling))
        return batch.instructed([HOLES.key], blanking(plain_filling([1.0])))

    def _fill(self, rng: Rng, spec: Spec, shape: Sequence[Tensor]) -> Tensor:
        if not self._noise:
            return ops.constant(self.fill_value)
        return rng.uniform(*spec.value_range, shape) if spec.value_range else rng.normal(shape)

    def _paint(self, params: Parameters, size: Size) -> Tensor:
        x, y = grid(size)
        if self.shape == "strokes":
            return _squared_distance(x, y, params) < per_image(params["squared_radius"], 3)
        holes = (rectangles.covers(x, y, *hole) for hole in self._rectangles(params))
        return functools.reduce(operator.or_, holes)

    def _rectangles(self, params: Parameters) -> list[Rectangle]:
        sides = [params[name] for name in Rectangle._fields]
        return [Rectangle(*(side[:, hole] for side in sides)) for hole in range(self._most_holes)]

    def _draw(self, rng: Rng, batch: Batch) -> Parameters:
        """Every image gets the most holes. Those beyond its own number blank nothing further."""
        count = rng.sample(self.num_holes) if isinstance(self.num_holes, Choice) else None
        counted = {} if count is None else {"num_holes": count}
        if self.shape != "strokes":
            return self._draw_rectangles(rng, batch.size, count) | counted
        params = self._draw_strokes(rng, batch.size, count) | counted
        if not batch.is_scripted:  # the kernel fits the radius itself
            params["squared_radius"] = _squared_radius(params, params.pop("covered"), batch.size)
        return params

    def _is_used(self, count: Tensor) -> Tensor:
        return ops.arange(self._most_holes, "float32") < count[:, None]

    def _draw_rectangles(self, rng: Rng, size: Size, count: Tensor | None) -> Parameters:
        most = self._most_holes
        area: Range
        if isinstance(self.area, Choice):
            area = Choice([value / most for value in self.area.values])
        else:
            area = (self.area[0] / most, self.area[1] / most)
        aspect = (1.0, 1.0) if self.shape == "square" else self.aspect
        height, width = rectangles.draw_sides(rng, size, area, aspect, (most,))
        if count is not None:  # fewer holes are larger
            table = np.sqrt(most / np.arange(1, most + 1))
            growth = rectangles.look_up(ops.cast(count, "int32") - 1, table)[:, None]
            growth = ops.where(self._is_used(count), growth, 0.0)
            height, width = height * growth, width * growth
        return rectangles.place(rng, size, *rectangles.fit_inside(height, width, size))

    def _draw_strokes(self, rng: Rng, size: Size, count: Tensor | None) -> Parameters:
        def wander(side: Tensor) -> Tensor:
            reach = ops.floor(side / 3)
            steps = rng.integers(-reach, reach, (self._most_holes, _SEGMENTS + 1))
            path = rng.integers(0.0, side - 1, (self._most_holes, 1)) + ops.cumsum(steps, axis=2)
            if count is not None:
                path = ops.where(self._is_used(count)[..., None], path, path[:, :1])
            period = ops.maximum(2 * side - 2, 1.0)  # bounce off the borders
            return ops.barrier(ops.minimum(path % period, period - path % period))

        x, y = wander(size.width), wander(size.height)
        covered = rectangles.look_up(rng.bits(), rectangles.levels(self.area) * _SURVEY**2)
        return {"x": x, "y": y, "covered": covered}


def _squared_radius(params: Parameters, covered: Tensor, size: Size) -> Tensor:
    """At which the strokes cover so many of the survey's points."""
    spots = ops.arange(_SURVEY, "float32") * 2 + 1
    x, y = (ops.floor(spots * side / (2 * _SURVEY) + 0.001) for side in size[::-1])
    distances = _squared_distance(x[None, None, :], y[None, :, None], params)
    # Bisects for the radius. The odd offset keeps it off the distances that pixels can have.
    low, high = covered * 0, covered * 0 + size.height + size.width
    for _ in range(12):
        middle = (low + high) / 2
        inside = distances < per_image(middle * middle, 3) + 0.0137
        enough = ops.sum(ops.cast(inside, "float32"), axis=(1, 2)) >= covered
        low, high = ops.where(enough, low, middle), ops.barrier(ops.where(enough, middle, high))
    return ops.where(covered > 0, high * high + 0.0137, 0.0)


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
