"""Times patches of four images of 3000 by 3000 pixels, beside slicing them out by hand.

The patches are 256x256, have masks, and are flipped and recoloured. By hand, tf.data slices them
out of tensors in memory, and the same pipeline follows.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import keras_augment as ka
from benchmarks import timing

_COUNT, _SIDE, _PATCH, _BATCH = 4, 3000, 256, 16


def _pipeline(foreground: float = 0.0) -> ka.Pipeline:
    colours = ka.RandomColorJitter(brightness_shift=0.1, contrast_scale=(0.8, 1.2))
    crop = ka.RandomCrop(_PATCH, _PATCH, foreground=foreground)
    return ka.Pipeline([crop, ka.RandomFlip("both"), colours])


def _by_hand(images: np.ndarray, masks: np.ndarray) -> Any:
    """The same pipeline follows, and finds nothing left to crop."""
    arrays, augment = {"images": images, "segmentation_masks": masks}, _pipeline()
    held = {name: tf.constant(array) for name, array in arrays.items()}

    def patch(number: tf.Tensor) -> dict[str, tf.Tensor]:
        top, left = tf.unstack(tf.random.uniform([2], 0, _SIDE - _PATCH + 1, tf.int64))
        start = [number % _COUNT, top, left, 0]
        return {name: tf.slice(x, start, [1, _PATCH, _PATCH, -1])[0] for name, x in held.items()}

    patches = tf.data.Dataset.counter().map(patch, tf.data.AUTOTUNE).batch(_BATCH)
    return patches.map(augment, tf.data.AUTOTUNE).prefetch(2)


def _work(make: Callable[[], Any]) -> timing.Work:
    batches = iter(make())
    return lambda: len(tf.nest.flatten(next(batches))[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="of a round")
    parser.add_argument("--output", type=Path, default=Path("benchmark_output/patches.json"))
    given = parser.parse_args()
    y, x = np.ogrid[:_SIDE, :_SIDE]
    waves = [127 + 100 * np.sin(x / (20 + n) + y / 50) for n in range(_COUNT)]
    images = np.stack(waves).astype("uint8")[..., None].repeat(3, axis=3)
    masks = images[..., :1] // 64
    with tempfile.TemporaryDirectory() as folder:
        records = [
            {"images": a, "segmentation_masks": b} for a, b in zip(images, masks, strict=True)
        ]
        paths = ka.write_tfrecords(records, Path(folder, "large"), encoding="jpeg", progress=False)
        source = ka.TFRecordSource(paths)
        cached = source.cached()

        def patches(of: Any, copies: int, foreground: float = 0.0) -> Any:
            options = {"y": "segmentation_masks", "repeat": True, "copies_per_image": copies}
            return of.dataset(_BATCH, _pipeline(foreground), training=True, **options)

        datasets: dict[str, Callable[[], Any]] = {
            "by hand, from memory": partial(_by_hand, images, masks),
            "cached, 64 copies": partial(patches, cached, 64),
            "the same, on foreground": partial(patches, cached, 64, 0.5),
            "JPEG records, 64 copies": partial(patches, source, 64),
            "JPEG records, 1 copy": partial(patches, source, 1),
        }
        makers = [partial(_work, make) for make in datasets.values()]
        timings = timing.measure(makers[:3], given.rounds, given.seconds)
        for maker in makers[3:]:  # these go on decoding for a while, so they take no turns
            timings += timing.measure([maker], given.rounds, given.seconds)
    for name, found in zip(datasets, timings, strict=True):
        print(f"{name:<28}{found} patches a second")
    results = dict(zip(datasets, map(asdict, timings), strict=True))
    timing.save(results, given.output)


if __name__ == "__main__":
    main()
