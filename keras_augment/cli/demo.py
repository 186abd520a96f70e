"""`keras-augment demo`: from image files to a trained model, with and without augmentation."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm.auto import tqdm

from keras_augment import arguments
from keras_augment.cli import shapes
from keras_augment.data.files.paths import given_path
from keras_augment.data.formats.folder import walking
from keras_augment.data.formats.folder.source import ImageFolderSource
from keras_augment.data.formats.tfrecord.source import TFRecordSource
from keras_augment.data.source import Source
from keras_augment.data.writer.writing import write_tfrecords
from keras_augment.engine.base.pipeline import Pipeline
from keras_augment.layers.affine import RandomRotation
from keras_augment.layers.color import RandomBrightness, RandomHue
from keras_augment.layers.crop import RandomCrop
from keras_augment.layers.flip import RandomFlip
from keras_augment.layers.values import Rescale
from keras_augment.viz.preview import preview

_SIDE, _BATCH = 32, 64
_MOST = {"train": 5000, "test": 2000}  # images used, so that any folder takes minutes


def run(given: argparse.Namespace) -> int:
    steps, output = arguments.integer("steps", given.steps, 1), Path(given.output)
    with tempfile.TemporaryDirectory() as drawn:
        if given.folder is None:
            print("Drawing shapes")
            shapes.draw_folders(Path(drawn), {"train": 40, "test": 200})
        for split, images in _splits(given_path("folder", given.folder or drawn)).items():
            write_tfrecords(
                images,
                output / f"demo-{split}",
                resize=(_SIDE, _SIDE),
                encoding="raw",
                overwrite=True,
                progress=sys.stdout.isatty(),
            )
    train, test = (TFRecordSource(output / f"demo-{split}") for split in _MOST)
    print(f"Wrote {train.num_records} training and {test.num_records} held-out images to {output}")

    # A drawn shape is the same at any angle and in any colour. A photograph's subject is not.
    turns = [RandomRotation(degrees=180, fill_mode="edge"), RandomHue(shift=0.5)]
    augment = Pipeline(
        [
            RandomCrop(_SIDE, _SIDE, padding=3, fill_mode="edge"),
            RandomFlip(),
            *(turns if given.folder is None else []),
            RandomBrightness(shift=0.1),
            Rescale(to=(-1, 1)),
        ],
        value_range=(0, 255),
    )
    print()
    augment.summary((_SIDE, _SIDE, 3))
    preview(train, augment, count=8, variants=7, tile_size=96).save(output / "augmented.png")
    print(f"\nSaved augmented samples to {output / 'augmented.png'}\n")

    plain = Pipeline([Rescale(to=(-1, 1))], value_range=(0, 255))
    runs = {"without augmentation": plain, "with augmentation": augment}
    scores = {name: _accuracy(name, layers, train, test, steps) for name, layers in runs.items()}
    for name, score in scores.items():
        print(f"Held-out accuracy {name + ':':<22}{score:.1%}")
    return 0


def _splits(folder: Path) -> dict[str, Source]:
    """The folder's own training and test splits, or else a fifth of each class held out."""

    def opened(split: str | None, names: list[str] | None = None) -> Source:
        options: dict[str, Any] = {"channels": 3, "image_dtype": "uint8", "on_error": "skip"}
        return ImageFolderSource(folder, split=split, class_names=names, **options)

    named = walking.splits_in(folder) if folder.is_dir() else []
    trains = [name for name in named if name.lower().startswith("train")]
    tests = [name for name in named if name not in trains]
    whole = opened(trains[0] if trains else None)
    if len(whole.class_names or ()) < 2 or whole.num_records < 3:
        raise ValueError(f"{folder} needs two or more class folders, with a few images in each.")
    parts = (whole, opened(tests[0], whole.class_names)) if trains and tests else whole.holdout(0.2)
    sources = dict(zip(_MOST, parts, strict=True))
    for split, part in sources.items():
        if (count := part.num_records) > _MOST[split]:
            print(f"Using a random {_MOST[split]} of the {count} {split} images")
            sources[split] = part.holdout(_MOST[split] / count)[1]
    return sources


def _accuracy(
    name: str, pipeline: Pipeline, train: TFRecordSource, test: TFRecordSource, steps: int
) -> float:
    keras.utils.set_random_seed(0)
    layers = [keras.Input((_SIDE, _SIDE, 3)), pipeline]
    for filters in (16, 32, 64):
        layers += [keras.layers.Conv2D(filters, 3, padding="same", activation="relu")]
        layers += [keras.layers.MaxPooling2D()]
    layers += [keras.layers.Flatten(), keras.layers.Dense(len(train.class_names or ()))]
    model = keras.Sequential(layers)
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, steps)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    print(f"Training {name}", flush=True)
    with tqdm(total=steps, unit="step", leave=False, disable=not sys.stdout.isatty()) as bar:
        progress = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: bar.update())
        model.fit(
            _batches(train), steps_per_epoch=steps, shuffle=False, verbose=0, callbacks=[progress]
        )
    return float(model.evaluate(*_arrays(test), batch_size=250, verbose=0)[1])


def _arrays(source: Source) -> list[np.ndarray]:
    """The images and the labels. The sets are small, and this way needs no TensorFlow."""
    return [np.stack(column) for column in zip(*source.examples(y="labels"), strict=True)]


def _batches(source: Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    (images, labels), rng = _arrays(source), np.random.default_rng(0)
    size = min(_BATCH, len(images))
    while True:
        for rows in rng.permutation(len(images))[: len(images) // size * size].reshape(-1, size):
            yield images[rows], labels[rows]
