"""Times a direct call on one 32 by 32 image, beside albumentations. It uses one core."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import albumentations as A
import keras

import keras_augment as ka
from benchmarks import timing
from benchmarks.contenders import albumentations_, ours
from benchmarks.workloads import Workload


def _work(call: Callable[[], Any]) -> timing.Work:
    return lambda: len([call() for _ in range(100)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of a round")
    parser.add_argument("--output", type=Path, default=Path("benchmark_output/calls.json"))
    given = parser.parse_args()
    small = Workload("small", [])
    image, cifar = small.images()[0], [A.Pad(4), A.RandomCrop(32, 32), A.HorizontalFlip()]
    pairs = {
        "small": (ours.pipeline("small"), albumentations_.pipeline(small)),
        "pad, crop, flip, rescale": (
            ka.Pipeline([ka.recipes.cifar(), ka.Rescale(to=(-1, 1))]),
            A.Compose([*cifar, A.Normalize(0.5, 0.5)]),
        ),
        "flip": (ka.RandomFlip(), A.Compose(cifar[-1:])),
    }
    results = {}
    print(f"Microseconds a call, on {keras.backend.backend()}: ours, and albumentations'")
    for name, (own, theirs) in pairs.items():
        calls = partial(own, image), partial(theirs, image=image)
        timings = timing.measure([partial(_work, c) for c in calls], given.rounds, given.seconds)
        results[name] = [1e6 / each.median for each in timings]
        print("{:<28}{:>6.0f}{:>6.0f}".format(name, *results[name]))
    timing.save(results, given.output)


if __name__ == "__main__":
    main()
