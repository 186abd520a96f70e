"""Cuts tiles out of an image, and has a pipeline prepare them without moving their content."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_augment import arguments
from keras_augment.backend import internals, using
from keras_augment.backend.numpy_library import NumpyLibrary
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.calls import pillow_images
from keras_augment.engine.geometry.warps import Size, grid, warps_in
from keras_augment.engine.plan.spec import Spec
from keras_augment.engine.random import keys
from keras_augment.engine.random.seeds import Seeding
from keras_augment.engine.run import inputs as io
from keras_augment.engine.run.definition import run
from keras_augment.engine.run.program import Program
from keras_augment.predicting.blending import Corner
from keras_augment.predicting.positions import followed, rescaled
from keras_augment.targets.layout import shape_of, show_shape

_MOST_SHIFT = 0.01  # pixels, which allows for rounding in float32


class Tiles:
    """An image from which tiles of one size are read, so that a memory map stays on its disk."""

    def __init__(self, image: Any, size: tuple[int, int], program: Program) -> None:
        """`program` is the pipeline's, which says how the image is laid out."""
        image = pillow_images.as_arrays(image, program)
        if keras.ops.is_tensor(image):
            image = keras.ops.convert_to_numpy(image)
        shape, self._first = shape_of(image), program.settings.channels_first
        if len(shape) not in (2, 3) or 0 in shape or not isinstance(image.dtype, np.dtype):
            axes = "channels, height, width" if self._first else "height, width, channels"
            allowed = f"one image: an array of ({axes}) or (height, width), or a Pillow image"
            raise arguments.refuse("image", image, allowed)
        self._image, self._size = image, size
        self.image_size: tuple[int, int] = image.shape[-2:] if self._first else image.shape[:2]
        channels = 1 if len(shape) == 2 else image.shape[0 if self._first else 2]
        self._shape = (channels, *size) if self._first else (*size, channels)
        if len(shape) == 3 and "data_format" not in dict(program.given):
            io.check_axes(keras.KerasTensor((1, *shape)), program.settings)

    def batch(self, corners: Sequence[Corner], count: int) -> np.ndarray:
        """The last tile is repeated up to `count`, so that a model compiles for one shape."""
        batch = np.empty((count, *self._shape), self._image.dtype.newbyteorder("="))
        for row, corner in enumerate(corners):
            batch[row] = self._tile(*corner)
        batch[len(corners) :] = batch[len(corners) - 1]
        return batch

    def _tile(self, top: int, left: int) -> np.ndarray:
        """What lies past the image's edge is its mirror image."""
        rows, columns = slice(top, top + self._size[0]), slice(left, left + self._size[1])
        tile = self._image[..., rows, columns] if self._first else self._image[rows, columns]
        tile = np.expand_dims(tile, 0 if self._first else 2) if tile.ndim == 2 else tile
        missing = [(0, wanted - own) for wanted, own in zip(self._shape, tile.shape, strict=True)]
        return np.asarray(tile if tile.shape == self._shape else np.pad(tile, missing, "symmetric"))


def pipelines_in(model: keras.Model) -> list[Augmentation]:
    """The outermost of our layers that are part of the model."""
    ours = [layer for layer in internals.layers_in(model) if isinstance(layer, Augmentation)]
    inner = {id(child) for layer in ours for child in layer._children()}
    return [layer for layer in ours if id(layer) not in inner]


def check_in_place(pipelines: Sequence[Augmentation], tile: tuple[int, int]) -> None:
    """Raises unless these, at inference, do no more to a tile's geometry than to resize it."""
    size = Size.of(*tile)
    for pipeline in pipelines:
        if pipeline._program.views != ("",):
            raise ValueError("A pipeline with Views gives no one tile. Pass a plain pipeline.")
        plan = pipeline._program.plan(Spec(int(size.height), int(size.width), training=False))
        with using(NumpyLibrary()):
            end = run(plan, {}, Seeding(keys.as_key(0)), False, (1, 1), size)
            *found, shown = followed(end.history, *grid(size))
            pairs = zip(found, rescaled(*grid(size), size, end.size), strict=True)
            shift = max(np.abs(place - right).max() for place, right in pairs)
        if shift > _MOST_SHIFT or not shown.all():
            names = ", ".join(dict.fromkeys(repr(warp.name) for warp in warps_in(end.history)))
            raise ValueError(
                f"At inference, {names} would cut, pad or shift tiles of {show_shape(tile)}, so "
                "their predictions would land in the wrong place. Make `size` the size of the "
                "crop, give a RandomResizedCrop center_fraction=1, or leave such layers out."
            )
        size = end.size
