"""Predicts maps for an image of any size, a batch of tiles at a time."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import keras

from keras_augment import arguments
from keras_augment.engine.base.layer import Augmentation
from keras_augment.engine.base.pipeline import Pipeline
from keras_augment.engine.run import inputs as io
from keras_augment.predicting import models
from keras_augment.predicting.blending import Axis, Canvas, Corner
from keras_augment.predicting.tiles import Tiles, check_in_place, pipelines_in
from keras_augment.predicting.tta import TTAModel
from keras_augment.targets.layout import Settings, may_match, shape_of, show_shape


def predict_tiled(
    model: keras.Model,
    image: Any,
    *,
    size: int | Sequence[int] | None = None,
    overlap: int | Sequence[int] | None = None,
    pipeline: Augmentation | None = None,
    batch_size: int = 8,
    data_format: str | None = None,
) -> Any:
    """Runs a model on overlapping tiles of one image, and blends their maps without seams.

    It holds only the result and one batch, so the image may be larger than the memory. A layer that
    uses statistics, such as `ka.PerImageStandardization`, takes them from each tile.

    Args:
        model: A Keras model whose outputs are all maps of floats, such as class scores. A map may
            be smaller or larger than the tile by a whole factor. Give its convolutions
            `padding="same"`, since a map that has lost its border can be taken for one at a stride.
            It may be a `ka.TTAModel`.
        image: An array, with or without a channel axis, or a Pillow image. A memory map is read
            tile by tile. An image that is smaller than a tile is mirrored to fill it.
        size: A tile's side, or its `(height, width)`. Defaults to the model's fixed input size.
        overlap: The pixels over which neighbouring tiles fade into each other, given in the same
            way. Defaults to an eighth of the tile. Raise it if the tiles' edges show.
        pipeline: Runs at inference on each batch of tiles. It may resize them, but must not cut,
            pad or shift them. So a training pipeline will do if its crop has the tile's size.
            `ka.RandomResizedCrop` needs `center_fraction=1`.
        batch_size: The number of tiles in each call of the model. The last batch is filled up, so
            the model compiles once.
        data_format: The image's. Defaults to the pipeline's or a `TTAModel`'s, or else to Keras's.
            The results have the pipeline's `output_format`.

    Returns:
        What the model gives, as NumPy arrays for the whole image, without a batch axis. A map at a
        stride has the image's sides divided by that stride, and rounded up.
    """
    known = models.image_input(model)
    program = _describing(model, pipeline, data_format)._program
    given = program.settings.for_output()  # to the model
    tile = _tile_size(size, known, given)
    overlaps = _overlaps(overlap, tile)
    batch_size = arguments.integer("batch_size", batch_size, 1)
    tiles = Tiles(image, tile, program)
    check_in_place([*([] if pipeline is None else [pipeline]), *pipelines_in(model)], tile)

    def predict(corners: Sequence[Corner]) -> Any:
        batch = tiles.batch(corners, batch_size)
        if pipeline is not None:
            batch = io.images_of(pipeline(batch, training=False))
        _check_fit(batch, known)
        return model.predict_on_batch(batch)

    # Only the outputs tell their stride, which may move the tiles. Most often the first stay put.
    axes = [Axis(*sides) for sides in zip(tiles.image_size, tile, overlaps, strict=True)]
    predicted = list(itertools.islice(_corners(axes), batch_size))
    found = predict(predicted)
    outputs = models.outputs_of(model, found, given.channels_first)
    scales = [_scale(output, tile) for output in outputs]
    axes = [replace(axis, stride=math.lcm(*(s.denominator for s in scales))) for axis in axes]

    canvases = [Canvas(*each, *axes) for each in zip(outputs, scales, strict=True)]
    waiting = _corners(axes)
    while corners := list(itertools.islice(waiting, batch_size)):
        if corners != predicted:
            del found  # so that only one batch is held at a time
            found = predict(corners)
        _add(canvases, found, corners)
    return keras.tree.pack_sequence_as(found, [canvas.array for canvas in canvases])


def _corners(axes: Sequence[Axis]) -> "itertools.product[Corner]":
    return itertools.product(axes[0].starts, axes[1].starts)


def _add(canvases: Sequence[Canvas], outputs: Any, corners: Sequence[Corner]) -> None:
    for canvas, batch in zip(canvases, keras.tree.flatten(outputs), strict=True):
        for row, corner in enumerate(corners):
            canvas.add(batch[row], corner)


def _describing(model: keras.Model, pipeline: Any, data_format: str | None) -> Augmentation:
    """The pipeline, or in its place an empty one that knows the data format."""
    if pipeline is None:
        if data_format is None and isinstance(model, TTAModel) and model._states_format:
            data_format = model.data_format
        return Pipeline([], data_format=data_format)
    if not isinstance(pipeline, Augmentation):
        raise arguments.refuse("pipeline", pipeline, "a ka.Pipeline or a keras_augment layer")
    if data_format not in (None, own := pipeline._program.settings.data_format):
        raise arguments.refuse("data_format", data_format, f"the pipeline's, {own!r}, or left out")
    return pipeline


def _tile_size(size: Any, known: keras.KerasTensor | None, given: Settings) -> tuple[int, int]:
    if size is None:
        size = (None,) if known is None else io.size_of(known, given)
        if None in size:
            raise ValueError("The model has no fixed input size, so pass the tiles' `size`.")
    return arguments.height_and_width("size", size)


def _overlaps(overlap: Any, tile: tuple[int, int]) -> tuple[int, int]:
    if overlap is None:
        return tile[0] // 8, tile[1] // 8
    down, across = arguments.height_and_width("overlap", overlap, low=0)
    if down >= tile[0] or across >= tile[1]:
        raise arguments.refuse("overlap", overlap, f"less than the tiles' size, {show_shape(tile)}")
    return down, across


def _check_fit(batch: Any, known: keras.KerasTensor | None) -> None:
    if known is not None and not may_match(shape_of(batch), known.shape):
        raise ValueError(
            f"The model takes batches of shape {known.shape}, but the tiles come in batches of "
            f"{shape_of(batch)}. Check `size`, `batch_size`, the image's channels, and "
            "`data_format` or the pipeline's `output_format`."
        )


def _scale(output: models.Output, tile: tuple[int, int]) -> Fraction:
    """The number of a map's pixels for each of the tile's, along a side."""
    output.check(tile)
    if not output.is_map or output.grid == (1, 1) != tile:
        raise ValueError(
            f"{output} has no height and width, so its tiles cannot be joined. Make a model of "
            "the maps alone. To classify a large image, resize it instead."
        )
    down, across = (Fraction(own or 0, side) for own, side in zip(output.grid, tile, strict=True))
    if down != across or 1 not in (down.numerator, down.denominator):
        raise ValueError(
            f"{output} has {show_shape(output.grid)} pixels for a tile of {show_shape(tile)}. "
            "It cannot be placed unless one is a whole multiple of the other. Choose a `size` "
            'that the model\'s stride divides, and give its convolutions padding="same".'
        )
    return down
