"""Times Parquet files, tar shards and arrays for `benchmarks.files`, and measures their memory.

Shards run beside our own TFRecords of the same JPEGs, and beside `datasets` and `webdataset` with
albumentations. Arrays run beside a cache of the same pixels.

Each format is written by its own library, in sixteen shards. The 4,000 photos get a random resized
crop to 224, a flip and rescaling, in batches of 64. As arrays they are 256x256. Memory is the peak
of a new process that reads one epoch.

It needs `pip install datasets webdataset`, and times those two if albumentations is there too.
"""

import importlib.util
import itertools
import multiprocessing
import shutil
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import keras_augment as ka
from benchmarks import timing

Sides = dict[str, Iterable[Any]]  # the batches of one epoch, by a title

_SHARDS = 16  # for each `Set.count` records, which is as many as a shuffled epoch opens at once
_SOURCES: dict[str, Any] = {
    "TFRecords": ka.TFRecordSource,
    "Parquet": ka.ParquetSource,
    "tar": ka.WebDatasetSource,
}
_PEERS = {"Parquet": "datasets", "tar": "webdataset"}


@dataclass(frozen=True)
class Set:
    """Holds labelled JPEGs, which repeat to make `count` records, and the batches to make."""

    title: str
    files: list[tuple[bytes, int]]
    count: int
    batch_size: int
    side: int

    def batches(self, source: Any) -> Any:
        crop = (
            ka.RandomCrop(32, 32, padding=4) if self.side == 32 else ka.RandomResizedCrop(224, 224)
        )
        augment = ka.Pipeline([crop, ka.RandomFlip(), ka.Rescale(to=(0, 1))])
        return source.dataset(self.batch_size, augment, training=True)


def _write(data: Set, kind: str, folder: Path, times: int = 1) -> Path:
    """Writes the set with the format's own library, and with that library's defaults."""
    folder = folder / f"{data.side}-{kind}-{times}"
    folder.mkdir()
    records = list(itertools.islice(itertools.cycle(data.files), data.count * times))
    if kind == "TFRecords":
        ka.write_tfrecords(records, folder / "train", num_shards=_SHARDS * times, progress=False)
        return folder
    for shard, rows in enumerate(np.array_split(np.arange(len(records)), _SHARDS * times)):
        own = {int(row): records[row] for row in rows}
        (_write_parquet if kind == "Parquet" else _write_tar)(own, folder / f"train-{shard:05d}")
    return folder


def _write_parquet(records: dict[int, tuple[bytes, int]], stem: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    images = [{"bytes": data, "path": f"{n}.jpg"} for n, (data, _) in records.items()]
    columns = {"image": images, "label": [label for _, label in records.values()]}
    features = datasets.Features(image=datasets.Image(), label=datasets.Value("int64"))
    datasets.Dataset.from_dict(columns, features).to_parquet(f"{stem}.parquet")


def _write_tar(records: dict[int, tuple[bytes, int]], stem: Path) -> None:
    import webdataset

    with open(f"{stem}.tar", "wb") as file, webdataset.TarWriter(file) as writer:
        for number, (data, label) in records.items():
            writer.write({"__key__": str(number), "jpg": data, "cls": label})


def _epoch(batches: Iterable[Any], data: Set) -> float:
    """Images a second. The clock stops at the last batch."""
    start, seen = time.perf_counter(), 0
    for images, _ in batches:
        last = time.perf_counter() - start
        seen += images.shape[0]
    if seen != data.count or "float32" not in str(images.dtype) or images.shape[1] != data.side:
        raise AssertionError(f"Got {seen} images, the last of them {images.dtype} {images.shape}.")
    return data.count / last


def _from_shards(data: Set, folder: Path) -> tuple[Sides, list[tuple[str, str]]]:
    places = {kind: _write(data, kind, folder) for kind in _SOURCES}
    sides: Sides = {kind: data.batches(_SOURCES[kind](places[kind])) for kind in _SOURCES}
    pairs = [(kind, "TFRecords") for kind in _PEERS]
    if importlib.util.find_spec("albumentations"):
        from benchmarks.contenders import shard_loaders

        for kind, peer in _PEERS.items():
            sides[peer] = getattr(shard_loaders, f"with_{peer}")(
                places[kind], data.batch_size, data.side
            )
        pairs += _PEERS.items()
    return sides, pairs


def _from_arrays(data: Set, folder: Path) -> tuple[Sides, list[tuple[str, str]]]:
    """Photos are brought to one size, as an array needs."""
    records = ka.TFRecordSource(_write(replace(data, count=len(data.files)), "TFRecords", folder))
    decoded = list(records.cached(resize=None if data.side == 32 else (256, 256)).examples())
    rows = np.arange(data.count) % len(decoded)
    images, labels = (
        np.stack([each[key] for each in decoded])[rows] for key in ("images", "labels")
    )
    np.save(folder / "images.npy", images)
    sources = {
        "cached": ka.ArraySource(images, labels).cached(),
        "an array": ka.ArraySource(images, labels),
        "a memory map": ka.ArraySource(np.load(folder / "images.npy", mmap_mode="r"), labels),
    }
    sides = {title: data.batches(source) for title, source in sources.items()}
    return sides, [("an array", "cached"), ("a memory map", "cached")]


def _compared(data: Set, make: Callable[..., Any], rounds: int, folder: Path) -> dict[str, Any]:
    sides, pairs = make(data, folder)
    epochs = [[_epoch(side, data) for side in sides.values()] for _ in range(rounds + 1)]
    rates = {
        title: timing.Timing.of(own[1:], data.count / own[0])
        for title, own in zip(sides, zip(*epochs, strict=True), strict=True)
    }
    ratios = {f"{a} / {b}": rates[a].median / rates[b].median for a, b in pairs}
    print(*(f"  {title:<14}{rate}" for title, rate in rates.items()), sep="\n")
    print(*(f"  {title}: {ratio:.2f}x" for title, ratio in ratios.items()), sep="\n", flush=True)
    return {title: vars(rate) for title, rate in rates.items()} | ratios


def _peak_of_an_epoch(data: Set, kind: str, place: Path) -> float:
    _epoch(data.batches(_SOURCES[kind](place)), data)
    return timing.resident_peak_megabytes()


def _memory(data: Set, folder: Path) -> dict[str, Any]:
    """The peak of a new process that reads one epoch, of the set and of ten times as much."""
    peaks: dict[str, Any] = {}
    for kind, times in itertools.product(_SOURCES, (1, 10)):
        place, larger = _write(data, kind, folder, times), replace(data, count=data.count * times)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peak = process.submit(_peak_of_an_epoch, larger, kind, place).result()
        shutil.rmtree(place)
        peaks.setdefault(kind, {})[larger.count] = peak
        print(f"  {kind:<14}{larger.count:>9,} records {peak:>7,.0f} MB", flush=True)
    return peaks


def run(data: Set, only: str, rounds: int, scratch: Path) -> dict[str, Any]:
    rows: dict[str, Callable[[Path], Any]] = {
        f"shards of {data.title}": lambda folder: _compared(data, _from_shards, rounds, folder),
        f"arrays of {data.title}": lambda folder: _compared(data, _from_arrays, rounds, folder),
        f"memory for {data.title}": lambda folder: _memory(data, folder),
    }
    results = {}
    for title, measure in rows.items():
        if only in title:
            print(title)
            (scratch / title).mkdir()
            results[title] = measure(scratch / title)
    return results
