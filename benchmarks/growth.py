"""Checks how time and memory grow: with the batch, the pixels, the records and the epochs.

Each case runs in a new process. Times that depend on the disk move by half.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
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
    (measured,) = timing.measure([lambda: lambda: len(np.asarray(augment(images)))], 5, 0.5)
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


def _read(prefix: str, cache: str | None = None) -> dict[str, float]:
    import keras_augment as ka

    def three_epochs() -> None:
        source = ka.TFRecordSource(prefix)
        dataset = (source.cached(cache) if cache else source).dataset(128, training=True)
        for _ in dataset.repeat(3):
            pass

    return _timed(three_epochs)


def _pack(folder: str, cores: int) -> dict[str, float]:
    """Packs 60,000 small JPEGs in class folders, which it first makes if they are not there."""
    os.environ["LOKY_MAX_CPU_COUNT"] = str(cores)
    from PIL import Image

    import keras_augment as ka

    rng = np.random.default_rng(0)
    for number in range(0 if Path(folder).exists() else 60_000):
        path = Path(folder, f"class_{number % 10}", f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), "uint8")).save(path)
    return _timed(lambda: ka.write_tfrecords(folder, f"{folder}-{cores}/set", progress=False))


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
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    given, results = parser.parse_args(), {}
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
            "cache and read 12,000 records": (_read, (few, f"{scratch}/cache")),
            "cache and read 120,000 records": (_read, (many, f"{scratch}/cache")),
            "pack 60,000 files on one core": (_pack, (f"{scratch}/files", 1)),
            "pack 60,000 files on all cores": (_pack, (f"{scratch}/files", timing.cores())),
            "20 epochs of mixed sizes": (_epochs, (f"{scratch}/mixed",)),
        }
        for name, (function, arguments) in cases.items():
            if given.only not in name:
                continue
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                results[name] = fresh.submit(function, *arguments).result()
            print(f"{name}: {results[name]}", flush=True)
    timing.save(results, given.output)


if __name__ == "__main__":
    main()
