"""Times each layer alone, beside its counterparts in `keras.layers` and in AlbumentationsX.

The figures are from `--photos FOLDER --rounds 3 --seconds 0.2`. Batches of 32 uint8 photos of
224x224 come out as float32. Our layer and Keras's run in a parallel tf.data map. AlbumentationsX
2.5.1 runs on one core, and is credited with twice that rate. The three take turns, and a ratio from
0.9 to 1.1 is a tie. `RandomIoUCrop` and `CopyPaste` get four objects in each image.
"""

import argparse
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks import albumentations_layers, chart, timing
from benchmarks.counterparts import pairs, targets_for
from benchmarks.workloads import photos_in, resized

_PEERS = ("keras.layers", "AlbumentationsX")


def _work(name: str, layer: Callable[..., Any], images: np.ndarray) -> timing.Work:
    targets = targets_for(name, *images.shape[:2])

    def augment(inputs: dict[str, Any]) -> Any:
        batch = layer(inputs)["images"] if targets else layer(inputs["images"])
        return tf.cast(batch, tf.float32)  # a few of Keras's layers would leave this to the model

    inputs = {"images": images, **targets}
    batches = iter(tf.data.Dataset.from_tensors(inputs).repeat().map(augment, timing.cores()))
    return lambda: sum(len(next(batches)) for _ in range(timing.cores()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the layers to time; all by default")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of a round")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs; by default, noise")
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=_PEERS)
    parser.add_argument("--output", type=Path, default=Path("benchmark_output/layers.json"))
    given = parser.parse_args()
    images = resized(photos_in(given.photos), given.batch_size, given.side)
    transforms = albumentations_layers.transforms(given.side)

    results: dict[str, dict[str, Any]] = {}
    print("| Layer | keras_augment |", *(f"{peer} | Ratio |" for peer in _PEERS), "First call, s |")
    print("|---" + "|--:" * 6 + "|")
    for name, (layer, of_keras) in pairs(given.side).items():
        if given.names and name not in given.names:
            continue
        makers = {"keras_augment": partial(_work, name, layer, images)}
        if of_keras and "keras.layers" in given.peers:
            makers["keras.layers"] = partial(_work, name, of_keras, images)
        if name in transforms and "AlbumentationsX" in given.peers:
            makers["AlbumentationsX"] = partial(
                albumentations_layers.work, transforms[name], images
            )
        timings = timing.measure(list(makers.values()), given.rounds, given.seconds)
        row = dict(zip(makers, timings, strict=True))
        results[name], ours = {title: asdict(each) for title, each in row.items()}, timings[0]
        cells = [name, f"{ours.median:,.0f}"]
        for theirs in map(row.get, _PEERS):
            cells += (
                [f"{theirs.median:,.0f}", f"{ours.median / theirs.median:.1f}"]
                if theirs
                else ["", ""]
            )
        print("|", " | ".join(cells), f"| {ours.first_call_seconds:.1f} |", flush=True)
    timing.save(results, given.output)
    chart.draw(results, given.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
