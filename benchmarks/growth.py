"""Checks how time and memory grow: with the batch, the pixels, the records and the epochs."""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import timing


def _batch_seconds(count: int, side: int) -> dict[str, float]:
    import keras_augment as ka
    from benchmarks.contenders.ours import pipeline

    layers = list(pipeline("full").layers)
    layers[1] = ka.RandomCrop(side * 7 // 8, side * 7 // 8)
    augment = ka.Pipeline(layers)
    images = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), "uint8")
    measured = timing.measure(lambda: lambda: len(np.asarray(augment(images))), 5, 0.5)
    return {"seconds": count / measured.median}


def _timed(function: Callable[[], Any]) -> dict[str, float]:
    start = time.perf_counter()
    function()
    return {"seconds": time.perf_counter() - start, "peak_megabytes": timing.peak_megabytes()}


def _write(count: int, prefix: str) -> dict[str, float]:
    import keras_augment as ka

    rng = np.random.default_rng(0)
    records = (
        {"images": rng.integers(0, 256, (64, 64, 3), "uint8"), "labels": 0} for _ in range(count)
    )
    return _timed(lambda: ka.write_tfrecords(records, prefix, encoding="raw", progress=False))


def _read(prefix: str) -> dict[str, float]:
    import keras_augment as ka

    dataset = ka.TFRecordSource(prefix).dataset(128, training=True)
    return _timed(lambda: sum(1 for _ in dataset))


def _epochs(prefix: str) -> dict[str, Any]:
    """Of 250 images of as many sizes, so each epoch also ends with a short batch."""
    import keras_augment as ka

    rng = np.random.default_rng(0)
    sizes = rng.integers(100, 600, (250, 2))
    records = ({"images": np.full((*size, 3), size[0] % 256, "uint8")} for size in sizes)
    ka.write_tfrecords(records, prefix, encoding="jpeg", progress=False)
    dataset = ka.TFRecordSource(prefix).dataset(32, ka.recipes.imagenet(), training=True)
    seconds, megabytes = [], []
    for _ in range(20):
        seconds.append(round(_timed(lambda: sum(1 for _ in dataset))["seconds"], 2))
        megabytes.append(round(timing.megabytes_in_use()))
    return {"seconds": seconds, "megabytes": megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("benchmark_output/growth.json"))
    output, results = parser.parse_args().output, {}
    with tempfile.TemporaryDirectory() as scratch:
        few, many = f"{scratch}/few", f"{scratch}/many"
        cases: dict[str, tuple[Callable[..., Any], tuple[Any, ...]]] = {
            "32 images of 256x256": (_batch_seconds, (32, 256)),
            "320 images of 256x256": (_batch_seconds, (320, 256)),
            "32 images of 810x810": (_batch_seconds, (32, 810)),
            "write 12,000 records": (_write, (12_000, few)),
            "write 120,000 records": (_write, (120_000, many)),
            "read 12,000 records": (_read, (few,)),
            "read 120,000 records": (_read, (many,)),
            "20 epochs of mixed sizes": (_epochs, (f"{scratch}/mixed",)),
        }
        for name, (function, arguments) in cases.items():
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                results[name] = fresh.apply(function, arguments)
            print(f"{name}: {results[name]}", flush=True)
    timing.save(results, output)


if __name__ == "__main__":
    main()
