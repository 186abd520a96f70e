"""Opens a COCO file of train2017's size, and times batches from it with and without masks.

The file has 118,000 images and 860,000 polygons, in 454 MB. Batches of 8 are flipped, cropped and
resized to 512x512. Opening reads every image's header, and a holdout every file.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import timing

_HEIGHT, _WIDTH, _SIDE, _BATCH = 480, 640, 512, 8
_POINTS = 28  # of each polygon, which gives the file about the bytes of train2017's


def _write(folder: Path, images: int, objects: int) -> Path:
    """The images are links to a few photo-sized JPEGs, of two sizes."""
    rng = np.random.default_rng(0)
    (folder / "images").mkdir()
    widths = [_WIDTH, _WIDTH - 40] * 8
    for number, width in enumerate(widths):
        coarse = Image.fromarray(rng.integers(0, 256, (60, 80, 3), "uint8"))
        coarse.resize((width, _HEIGHT)).save(folder / f"{number}.jpg", quality=90)
    listed = []
    for number in range(images):
        os.link(folder / f"{number % len(widths)}.jpg", folder / f"images/{number}.jpg")
        size = {"height": _HEIGHT, "width": widths[number % len(widths)]}
        listed.append({"id": number, "file_name": f"{number}.jpg", **size})
    classes = [{"id": number + 1, "name": f"class {number}"} for number in range(80)]
    # As in COCO, most images have a few objects and some have dozens.
    weights = rng.exponential(size=images)
    owners = rng.choice(images, objects, p=weights / weights.sum()).tolist()
    circle = np.exp(np.linspace(0, 2j * np.pi, _POINTS, endpoint=False))

    path = folder / "instances.json"
    with open(path, "w") as file:
        file.write(
            json.dumps({"images": listed, "categories": classes})[:-1] + ', "annotations": ['
        )
        for number, owner in enumerate(owners):
            radii = rng.uniform(8, 110) * rng.uniform(0.7, 1, _POINTS)
            outline = complex(*rng.uniform(115, 365, 2)) + radii * circle
            points = np.column_stack([outline.real, outline.imag]).round(2)
            box = np.concatenate([points.min(axis=0), np.ptp(points, axis=0)]).round(2).tolist()
            entry = {"id": number, "image_id": owner, "category_id": number % 80 + 1, "iscrowd": 0}
            shape = {
                "bbox": box,
                "area": box[2] * box[3],
                "segmentation": [points.ravel().tolist()],
            }
            file.write("," * bool(number) + json.dumps(entry | shape, separators=(",", ":")))
        file.write("]}")
    return path


def _measure(path: Path) -> None:
    import keras_augment as ka

    def timed(title: str, work: Any) -> Any:
        start = time.perf_counter()
        result = work()
        seconds, gigabytes = time.perf_counter() - start, timing.peak_megabytes() / 1000
        print(f"| {title} | {seconds:.1f} s | {gigabytes:.2f} GB |", flush=True)
        return result

    print("| Step | Time | Peak memory so far |\n|---|--:|--:|")
    source = timed("opening", lambda: ka.CocoSource(path))
    timed("holdout", lambda: source.holdout(0.1))
    augment = ka.Pipeline([ka.RandomFlip(), ka.RandomResizedCrop(_SIDE, _SIDE, area=(0.5, 1))])
    streams = {}
    for y in (None, "bounding_boxes", "segmentation_masks", "instance_masks"):

        def first_batch(y: str | None = y) -> Any:
            next(batches := iter(source.dataset(_BATCH, augment, training=True, repeat=True, y=y)))
            return batches

        streams[y] = timed(f"the first batch, y={y!r}", first_batch)

    def step_of(batches: Any) -> Any:
        return lambda: lambda: next(batches) is not None and _BATCH

    print("\n| y | Images a second |\n|---|--:|")
    rates = timing.measure(list(map(step_of, streams.values())), 5, 2.0)
    for y, rate in zip(streams, rates, strict=True):
        print(f"| {y!r} | {rate.median:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--objects", type=int, default=860_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = _write(Path(folder), given.images, given.objects)
        print(f"{given.objects:,} objects in {path.stat().st_size / 1e6:,.0f} MB\n", flush=True)
        # In a process of its own, so that writing the file does not count towards the memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(_measure, path).result()


if __name__ == "__main__":
    main()
