"""Times each layer alone beside its `keras.layers` counterpart, both in a parallel tf.data map."""

import argparse
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks import chart, timing
from benchmarks.counterparts import pairs, targets_for

_TITLES = ("keras_augment", "keras.layers")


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
    parser.add_argument("--ours-only", action="store_true")
    parser.add_argument("--output", type=Path, default=Path("benchmark_output/layers.json"))
    given = parser.parse_args()
    shape = (given.batch_size, given.side, given.side, 3)
    images = np.random.default_rng(0).integers(0, 256, shape, "uint8")

    results: dict[str, dict[str, Any]] = {}
    print("| Layer | keras_augment | keras.layers | Ratio | First call, s |\n|---|--:|--:|--:|--:|")
    for name, pair in pairs(given.side).items():
        if given.names and name not in given.names:
            continue
        layers = [layer for layer in pair[: 1 if given.ours_only else 2] if layer is not None]
        makers = [partial(_work, name, layer, images) for layer in layers]
        ours, *others = timing.measure(makers, given.rounds, given.seconds)
        results[name] = dict(zip(_TITLES, map(asdict, (ours, *others)), strict=False))
        theirs = others[0] if others else None
        ratio = f"{ours.median / theirs.median:.1f}" if theirs else ""
        print(
            f"| {name} | {ours} | {theirs or ''} | {ratio} | {ours.first_call_seconds:.1f} |",
            flush=True,
        )
    timing.save(results, given.output)
    chart.draw(results, given.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
