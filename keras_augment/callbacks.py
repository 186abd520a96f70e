"""Keras callbacks that show augmented images during training."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_augment import arguments
from keras_augment.engine.base.layer import Augmentation
from keras_augment.libraries import tensorboard, tensorflow
from keras_augment.viz import drawing
from keras_augment.viz.lettering import Font, Lettering
from keras_augment.viz.records import Records, picked

__all__ = ["TensorBoardImages"]

_POOL = 8  # times `count`: the images that are held, and shown in turn


class TensorBoardImages(keras.callbacks.Callback):
    """Logs augmented samples to TensorBoard during `fit`. Needs the "tensorboard" extra.

    The samples are augmented apart from training, whose draws stay as they would be without it.

    Args:
        log_dir: TensorBoard's folder.
        data: What `preview` takes: a source, a dataset or a batch.
        pipeline: A `Pipeline` or a single layer. Defaults to the first one in the model, if any.
        count: Images logged each time.
        update_freq: "epoch", or a number of training steps.
        seed: Picks the images and the draws.
        class_names: The name of each label. Defaults to the source's.
        tile_size: The side of each picture, in pixels.
        font: A font file, or the name of one, for class names that the default font cannot write.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        data: Any,
        pipeline: Augmentation | None = None,
        *,
        count: int = 6,
        update_freq: int | str = "epoch",
        seed: int = 0,
        class_names: Sequence[str] | None = None,
        tile_size: int = 192,
        font: Font = None,
    ) -> None:
        super().__init__()
        tensorboard.require()
        if update_freq != "epoch" and not (
            arguments.is_integer(update_freq) and int(update_freq) > 0
        ):
            raise arguments.refuse("update_freq", update_freq, "'epoch', or a number of steps")
        self._folder, self._pipeline = os.path.join(log_dir, "augmented"), pipeline
        self._count, self._seed = (
            arguments.integer("count", count, 1),
            arguments.integer("seed", seed),
        )
        self._every = 0 if update_freq == "epoch" else int(update_freq)
        self._side = arguments.integer("tile_size", tile_size, 8)
        self._found = Records(data, class_names)
        self._director = self._found.director(pipeline)
        self._lettering = Lettering(self._found.class_names, font)
        self._pool = self._found.some(_POOL * self._count, self._seed)
        self._steps = self._steps_before_epoch = self._turn = 0

    def on_train_begin(self, logs: Any = None) -> None:
        if self._pipeline is None:
            self._director = self._found.director(_first_in(self.model))
        # Any mismatch then shows now, not after an epoch.
        self._director.augmented(picked(self._pool, [0]), 0)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._steps_before_epoch = self._steps

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        before, self._steps = self._steps, self._steps_before_epoch + batch + 1
        if self._every and before // self._every < self._steps // self._every:
            self._log(self._steps)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self._every:
            self._log(epoch)

    def _log(self, step: int) -> None:
        places = range(self._turn * self._count, (self._turn + 1) * self._count)
        records = picked(self._pool, places)
        scenes = self._director.augmented(
            records, self._seed * 2**20 + step, self._turn, self._steps
        )
        self._turn += 1
        tiles = [drawing.grid([[scene]], self._side, self._lettering) for scene in scenes]
        size = max(tile.size for tile in tiles)
        pixels = np.stack([np.asarray(tile.crop((0, 0, *size))) for tile in tiles])
        with self._writer.as_default():
            tensorflow.summary.image("augmented", pixels, step=step, max_outputs=self._count)
        self._writer.flush()

    @functools.cached_property
    def _writer(self) -> Any:
        return tensorflow.summary.create_file_writer(self._folder)


def _first_in(layer: Any) -> Augmentation | None:
    if isinstance(layer, Augmentation):
        return layer
    found = (_first_in(inner) for inner in getattr(layer, "layers", ()))
    return next((inner for inner in found if inner is not None), None)
