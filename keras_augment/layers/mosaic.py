"""Mosaic, which tiles four images of a batch."""

from dataclasses import replace
from typing import Any

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.geometry import sampling
from keras_augment.engine.geometry.warps import Size, Trace, grid, per_image
from keras_augment.engine.plan.batch import Batch, Parameters
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random.keys import Rng
from keras_augment.engine.random.ranges import RangeLike, as_range
from keras_augment.engine.random.strengths import Chance
from keras_augment.layers import rectangles
from keras_augment.layers.mixer import Mixer, ahead, following
from keras_augment.targets.base import Tile

_CORNERS = [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 1.0)]  # whether each is right, and lower


def _tile(right: Tensor, lower: Tensor, point: tuple[Tensor, Tensor], whole: Size) -> Tile:
    """One quarter of a mosaic. `right` and `lower` are 0 or 1, for its sides of the point."""
    width = ops.abs(right * whole.width - point[0])
    height = ops.abs(lower * whole.height - point[1])
    scale = ops.maximum(ops.maximum(height / whole.height, width / whole.width), 1e-3)
    cut = (1 - right) * (whole.width * scale - width), (1 - lower) * (whole.height * scale - height)
    return Tile((height, width), scale, cut, (right * point[0], lower * point[1]))


class Mosaic(Mixer):
    """Tiles each image and the next three in the batch around a random point, with their targets.

    Each image is shrunk, in proportion, until it just covers its tile. What sticks out on the sides
    away from the point is cut off. The mosaic has the size of one image.

    Boxes, keypoints and instance masks come out with four times the
    slots, at inference too. Any labels come out as float32 weights of each class, by area.

    Args:
        center: The point's place along each axis, as a fraction of the side: a number, a
            `(low, high)` pair or a `Choice`.
        num_classes: Of the images' integer labels, not the boxes'. Defaults to the source's.
        p: The chance that an image becomes a mosaic.
    """

    def __init__(
        self,
        *,
        center: RangeLike = (0.25, 0.75),
        num_classes: int | None = None,
        p: Chance = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, p=p, **kwargs)
        self.center = as_range("center", center, single="exact", low=0.05, high=0.95)

    def _spec_after(self, spec: Spec) -> Spec:
        self._require(spec, lambda target: not (target.is_picture or target.starts_blank))
        return replace(spec, box_multiple=spec.box_multiple * 4)

    def _draw(self, rng: Rng, batch: Batch) -> Parameters:
        table = rectangles.levels(self.center)
        y, x = (ops.round(rectangles.look_up(rng.bits(), table) * side) for side in batch.size)
        return {"center_x": x, "center_y": y}

    def _mix(self, batch: Batch, params: Parameters) -> Arrays:
        point = per_image(params["center_x"], 3), per_image(params["center_y"], 3)
        mixed = _tiled_pixels(batch, point)
        tiles = [_tile(*corner, point, batch.size) for corner in _CORNERS]
        names = [name for name in batch.slotted if name not in mixed]
        parts = [{name: following(batch, name, steps) for name in names} for steps in range(4)]
        for part, tile in zip(parts, tiles, strict=True):
            for target in batch.spec.objects:
                part |= target.placed(part, tile)
        mixed |= {name: ops.concatenate([part[name] for part in parts], axis=1) for name in names}
        area = batch.size.height * batch.size.width
        shares = [(tile.size[0] * tile.size[1] / area)[:, 0] for tile in tiles]
        for name in (target.key for target in batch.targets if target.per_image):
            mixed[name] = sum(following(batch, name, n) * share for n, share in enumerate(shares))
        return mixed


def _tiled_pixels(batch: Batch, point: tuple[Tensor, Tensor]) -> Arrays:
    """The images, and all the masks and maps."""
    (height, width), (x, y) = batch.size, grid(batch.size)
    right, lower = ops.cast(x >= point[0], "float32"), ops.cast(y >= point[1], "float32")
    scale = _tile(right, lower, point, batch.size).scale
    x = ops.clip((x + 0.5 - point[0]) / scale + (1 - right) * width - 0.5, 0.0, width - 1)
    y = ops.clip((y + 0.5 - point[1]) / scale + (1 - lower) * height - 0.5, 0.0, height - 1)
    tile = ops.cast(right + 2 * lower, "int32")
    donors = ops.barrier(ahead(batch, tile))
    nearest = Trace(*(ops.floor(position + 0.501) for position in (x, y)))  # ties go one way

    tiled = {}
    for name, blend in ((target.key, target.blends) for target in batch.planes):
        trace = Trace(x, y) if blend else nearest
        tiled[name] = sampling.sample(following(batch, name, 0), trace, blend=blend, donors=donors)
    for name in (target.key for target in batch.spec.objects if target.is_resampled):
        # Each slot now shows an object in every tile. These four go to slots of their own.
        masks = sampling.sample_slots(following(batch, name, 0), nearest, donors)
        apart = [ops.where(tile[:, None] == n, masks, ops.zeros_like(masks)) for n in range(4)]
        tiled[name] = ops.concatenate(apart, axis=1)
    return tiled
