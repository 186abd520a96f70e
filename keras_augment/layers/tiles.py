"""Lays four images of a batch side by side, each with all its targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.engine.geometry.maps import Affine
from keras_augment.engine.geometry.warps import Border, Filter, Shrinking, Size, Warp, grid
from keras_augment.engine.plan.batch import Batch
from keras_augment.layers import rectangles
from keras_augment.layers.mixer import following, side_by_side
from keras_augment.native.script import Piece, Script, collage, weighted_sum
from keras_augment.targets.base import Target

Point = tuple[Tensor, Tensor]

CORNERS = [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 1.0)]  # whether each is right, and lower
_TIES = 0.001  # of a pixel, so that a mask's pixel halfway between two always takes the same one


class Tile(NamedTuple):
    """Where an image lies in a mosaic. Each entry is (images, 1, 1)."""

    top: Tensor
    left: Tensor
    height: Tensor
    width: Tensor
    scale: Tensor  # of the image
    cut_x: Tensor  # from the scaled image's left
    cut_y: Tensor

    @classmethod
    def shrunk(cls, corner: Point, point: Point, size: Size, steepest: Tensor) -> "Tile":
        """All of the mosaic on one side of the point, which the image just covers."""
        (right, lower), (x, y) = corner, point
        width, height = ops.abs(right * size.width - x), ops.abs(lower * size.height - y)
        scale = ops.maximum(ops.maximum(height / size.height, width / size.width), 1 / steepest)
        cut_x = (1 - right) * (size.width * scale - width)
        cut_y = (1 - lower) * (size.height * scale - height)
        return cls(lower * y, right * x, height, width, scale, cut_x, cut_y)

    @classmethod
    def cut(cls, corner: Point, point: Point, canvas: Size, frame: Tensor) -> "Tile":
        """As much of an image's xyxy `frame` as fits, with one of its corners on the point."""
        frame = ops.round(frame)

        def along(axis: int, side: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            start, end, at = frame[..., axis, None], frame[..., axis + 2, None], point[axis]
            length = ops.minimum(end - start, side - at if corner[axis] else at)
            return (at, length, start) if corner[axis] else (at - length, length, end - length)

        (left, width, cut_x), (top, height, cut_y) = along(0, canvas.width), along(1, canvas.height)
        return cls(top, left, height, width, ops.zeros_like(top) + 1, cut_x, cut_y)


@dataclass(frozen=True)
class Tiling:
    """Makes the arrays of a batch's mosaics. Tile n shows the image that is n further on."""

    batch: Batch
    tiles: Sequence[Tile]
    canvas: Size
    border: Border
    steepest: Tensor | None  # the most that any image is shrunk by. None if none is scaled
    antialias: bool | None

    def arrays(self) -> Arrays:
        mixed = self._objects()
        for target in self.batch.targets:
            if target.per_image:
                mixed[target.key] = self._weighted(target.key)
            elif target.is_resampled:
                is_script = isinstance(self.batch.arrays[target.key], Script)
                mixed[target.key] = (self._scripted if is_script else self._sampled)(target)
        return mixed

    def _onto_tile(self, tile: Tile, nudge: float = 0.0) -> Warp:
        source, target = self.batch.size, Size(tile.height, tile.width)
        if self.steepest is None:
            shift = Affine(to_x=tile.cut_x, to_y=tile.cut_y)
            return Warp("tile", source, target, shift.apply, known=shift, whole_pixels=True)
        step, corner = 1 / tile.scale, nudge - 0.5
        zoom = Affine(step, 0.0, 0.0, step, -0.5 - tile.cut_x, -0.5 - tile.cut_y, corner, corner)
        zoom, shrinking = zoom.computed_once(), Shrinking(step, self.steepest)
        widens = shrinking.skips_pixels if self.antialias is None else self.antialias
        how = Filter("triangle", widens, Size(self.steepest, self.steepest))
        return Warp("tile", source, target, zoom.apply, known=zoom, filter=how)

    def _onto_canvas(self, tile: Tile) -> Warp:
        source, shift = Size(tile.height, tile.width), Affine(to_x=-tile.left, to_y=-tile.top)
        return Warp(
            "tile", source, self.canvas, shift.apply, self.border, known=shift, whole_pixels=True
        )

    def _on_tile(self, target: Target, number: int) -> Batch:
        """One target of the images that a tile shows, about to be moved there."""
        warp = self._onto_tile(self.tiles[number], 0.0 if target.blends else _TIES)
        alone = replace(self.batch, arrays={target.key: following(self.batch, target.key, number)})
        return alone.moved(warp, warp.target, "whole" if warp.whole_pixels else "bilinear")

    def _on_canvas(self, target: Target, number: int) -> Tensor:
        warp = self._onto_canvas(self.tiles[number])
        moved = self._on_tile(target, number).moved(warp, self.canvas, "whole").resolved()
        return moved.arrays[target.key]

    def _sampled(self, target: Target) -> Tensor:
        parts = [target.as_part(self._on_canvas(target, n), n, 4) for n in range(4)]
        if target.per_object:
            return ops.concatenate(parts, axis=1)
        pixels = ops.indexable(parts[0])
        for tile, part in zip(self.tiles[1:], parts[1:], strict=True):
            is_shown = rectangles.covers(*grid(self.canvas), *(at[:, 0, 0] for at in tile[:4]))
            pixels = ops.where(is_shown[..., None], ops.indexable(part), pixels)
        return pixels

    def _scripted(self, target: Target) -> Script:
        pieces = []
        for number, tile in enumerate(self.tiles):
            script = self._on_tile(target, number).resolved().arrays[target.key]
            has_pixels = (tile.height > 0) & (tile.width > 0)
            pieces.append(Piece(target.as_part(script, number, 4), *tile[:2], gate=has_pixels))
        like = self._on_canvas(target, 0)  # whose dtype has room for the fill
        fill = self.batch.resampler(target).fill_of(self.border)
        fill = fill if self.steepest is None else ()  # since shrunk images leave no gap
        return collage(pieces, self.canvas, like.channels, like.dtype, fill)

    def _objects(self) -> Arrays:
        """All four tiles' points are moved at once, as a batch that is four times as long."""
        targets = [t for t in self.batch.targets if t.per_object or t.has_coordinates]
        joined = side_by_side(self.batch, targets, 4)
        if not joined:
            return joined

        def regrouped(array: Tensor, times: int, parts: int) -> Tensor:
            count, slots, *rest = ops.shape(array)
            return ops.reshape(array, (count * times // parts, slots * parts // times, *rest))

        names = [name for target in targets if target.has_coordinates for name in target.names]
        rows = replace(self.batch, arrays={n: regrouped(joined[n], 4, 1) for n in names})
        entries = (ops.concatenate(each, axis=1) for each in zip(*self.tiles, strict=True))
        tile = Tile._make(regrouped(each, 4, 1) for each in entries)
        moved = rows.coordinates_after([self._onto_tile(tile), self._onto_canvas(tile)])
        joined |= {name: regrouped(array, 1, 4) for name, array in moved.items()}
        return joined | {t.names[0]: t.joined(joined[t.names[0]], 4) for t in targets}

    def _weighted(self, name: str) -> Tensor:
        areas = [(tile.height * tile.width)[:, 0] for tile in self.tiles]
        shares = [area / ops.maximum(sum(areas), 1.0) for area in areas]
        parts = [following(self.batch, name, steps) for steps in range(4)]
        pairs = zip(parts, shares, strict=True)
        if isinstance(parts[0], Script):
            return parts[0].then(
                weighted_sum([(part.instructions, share) for part, share in pairs])
            )
        return sum(part * share for part, share in pairs)
