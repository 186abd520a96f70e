"""Trains on 32x32 class folders with no augmentation, and with pad-crop-flip in both places.

Pass it a folder that holds "train" and "test", each with a subfolder for each class.
"""

import argparse
import tempfile
import time
from pathlib import Path

import keras

import keras_augment as ka
from benchmarks import networks, timing

PLACES = ("nowhere", "in the model", "in tf.data", "in tf.data, cached")


def accuracy(
    place: str, train: ka.TFRecordSource, test: ka.TFRecordSource, epochs: int, seed: int
) -> float:
    keras.utils.set_random_seed(seed)
    network = networks.four_convolutions(len(train.class_names or ()))
    distortions = [] if place == "nowhere" else [ka.recipes.cifar()]
    pipeline = ka.Pipeline([*distortions, ka.Rescale(to=(-1, 1))], value_range=(0, 255))
    in_data = pipeline if place.startswith("in tf.data") else None
    model = network if in_data else keras.Sequential([keras.Input((32, 32, 3)), pipeline, network])
    steps = -(-train.num_records // 64)
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(2e-3, epochs * steps)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    source = train.cached() if place.endswith("cached") else train
    batches = source.dataset(64, in_data, training=True, repeat=True)
    model.fit(batches, epochs=epochs, steps_per_epoch=steps, shuffle=False, verbose=0)
    return float(model.evaluate(test.dataset(500, in_data, training=False), verbose=0)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds train/CLASS/ and test/CLASS/")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("benchmark_output/accuracy.json"))
    given = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for split in ("train", "test"):
            ka.write_tfrecords(given.folder / split, Path(scratch, split), encoding="raw")
        train, test = (ka.TFRecordSource(scratch, split=split) for split in ("train", "test"))
        for place in PLACES:
            start = time.perf_counter()
            results[place] = accuracy(place, train, test, given.epochs, given.seed)
            seconds = time.perf_counter() - start
            print(f"Augmenting {place:<18} {results[place]:.1%}  ({seconds:.0f} s)", flush=True)
    timing.save(results, given.output)


if __name__ == "__main__":
    main()
