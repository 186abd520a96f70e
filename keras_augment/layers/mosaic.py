"""Mosaic, which tiles four images of a batch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from keras_augment import arguments
from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.geometry.maps import Affine
from keras_augment.engine.geometry.warps import Border, Size, Warp, per_image
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.plan.step import Step
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range, ends
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers import rectangles
from keras_augment.layers.mixer import Mixer, following
from keras_augment.layers.tiles import CORNERS, Tile, Tiling
from keras_augment.targets.base import Target
from keras_augment.targets.implied import FRAME, Frame


class Mosaic(Mixer):
    """Tiles each image and the next three in the batch around a random point, with their targets.

    By default the mosaic has the size of one image. Each image is shrunk, in proportion, until it
    just covers its tile. What sticks out on the sides away from the point is cut off.

    Boxes, keypoints and instance masks come out with four times the slots, at inference too. Any
    labels come out as float32 weights of each class, by area. Use batches of four or more.

    Args:
        center: The point's place along each axis, as a fraction of the side: a number, a
            `(low, high)` pair or a `Choice`.
        shrink: False gives YOLO's mosaic, which is twice as high and wide as an image. The images
            keep their scale, and lose the padding that earlier layers added. At inference, and if
            `p` skips it, an image lies in the middle. Follow it with a crop.
        antialias: Whether shrinking averages all the pixels that it merges, not just the nearest.
            By default it does so for the images that shrink by more than 2.
        fill_value: Of what no image covers, without `shrink`. One number, or one per channel.
        num_classes: Of the images' integer labels, not the boxes'. Defaults to the source's.
        p: The chance that an image becomes a mosaic.
    """

    _native = True

    def __init__(
        self,
        *,
        center: RangeLike = (0.25, 0.75),
        shrink: bool = True,
        antialias: bool | None = None,
        fill_value: arguments.Fill = 0.0,
        num_classes: int | None = None,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, p=p, **kwargs)
        self.center = as_range("center", center, single="exact", low=0.05, high=0.95)
        self.shrink = arguments.flag("shrink", shrink)
        self.antialias = arguments.optional_flag("antialias", antialias)
        self.fill_value = arguments.fill("fill_value", fill_value)
        self._moves = self._reads_targets = not shrink

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return super().from_config({"antialias": False, **config})  # as before it had the argument

    def _rests(self) -> bool:
        return self.shrink

    def _implied(self, spec: Spec, ignored: tuple[float, ...]) -> Target | None:
        return None if self.shrink else Frame(FRAME)

    def _spec_after(self, spec: Spec) -> Spec:
        self._require(spec, lambda t: not (t.is_picture or t.starts_blank or t.is_internal))
        spec.require_fill("Mosaic", self.fill_value)
        if not self.shrink:
            spec = replace(spec, height=spec.height * 2, width=spec.width * 2)
        return replace(spec, box_multiple=spec.box_multiple * 4)

    def _canvas(self, size: Size) -> Size:
        return size if self.shrink else Size(size.height * 2, size.width * 2)

    def _border(self, step: Step) -> Border:
        if self.shrink:
            return Border("constant", mask_value=0.0)  # which the other tiles cover
        return Border("constant", tuple(self.fill_value), step.mask_fill_value)

    def _unmixed(self, batch: Batch, step: Step) -> Batch:
        if self.shrink:
            return batch
        size, canvas = batch.size, self._canvas(batch.size)
        shift = Affine(to_x=-ops.floor(size.width / 2), to_y=-ops.floor(size.height / 2))
        border = self._border(step)
        pad = Warp(step.name, size, canvas, shift.apply, border, known=shift, whole_pixels=True)
        return batch.moved(pad, canvas, "whole", fuse=step.fuse)

    def _draw(self, rng: Rng, batch: Batch) -> Parameters:
        table, sides = rectangles.levels(self.center), self._canvas(batch.size)
        y, x = (ops.round(rectangles.look_up(rng.bits(), table) * side) for side in sides)
        return {"center_x": x, "center_y": y}

    def _mix(self, batch: Batch, params: Parameters, step: Step) -> Arrays:
        point = per_image(params["center_x"], 3), per_image(params["center_y"], 3)
        size, steepest = batch.size, None
        if self.shrink:
            steepest = self._steepest(size)
            tiles = [Tile.shrunk(corner, point, size, steepest) for corner in CORNERS]
        else:
            frames = (following(batch, FRAME, steps) for steps in range(4))
            pairs = zip(CORNERS, frames, strict=True)
            tiles = [Tile.cut(corner, point, self._canvas(size), frame) for corner, frame in pairs]
        how = self._canvas(size), self._border(step), steepest, self.antialias
        return Tiling(batch, tiles, *how).arrays()

    def _steepest(self, size: Size) -> Tensor:
        """The most that any tile which has pixels can shrink its image by."""
        low, high = ends(self.center)
        least = min(low, 1 - high)
        return ops.maximum(*(side / ops.maximum(ops.floor(least * side), 1.0) for side in size))
