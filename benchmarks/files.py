"""Times whole epochs from files to float32 batches.

Records and folders of 32x32 images run beside hand-written tf.data. Parquet files, tar shards and
arrays, of those images and of photos, are the subject of `packed.py`. The sides of a row take
turns, epoch by epoch, so that a busy machine slows both.

    python -m benchmarks.files CLASS_FOLDERS_OF_32x32_IMAGES --photos FOLDER_OF_JPEGS

Small images are repeated to make 50,000, and are padded, cropped, flipped and rescaled, in shuffled
batches of 256. The hand-written side is a parallel map over single records, after `.cache()` in the
cached rows. For the class folder it is `image_dataset_from_directory` with our layers. Beside a
subset, which is read as a holdout is, and beside balanced classes, it just reads all the records.
"No manifest" means records that plain TensorFlow wrote.
"""

import argparse
import functools
import io
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

import keras_augment as ka
from benchmarks import packed, timing
from benchmarks.contenders import by_hand

Row = tuple[str, Callable[[], tuple[Any, Any]]]  # a title, and what makes both sides' datasets

_SHARDS = 4


def _pipeline(**options: Any) -> ka.Pipeline:
    layers = [ka.RandomCrop(32, 32, padding=4), ka.RandomFlip(), ka.Rescale(to=(0, 1))]
    return ka.Pipeline(layers, **options)


def _encoded(pixels: np.ndarray, kind: str) -> bytes:
    saved = io.BytesIO()
    Image.fromarray(pixels).save(saved, kind)
    return saved.getvalue()


def _as_jpeg(data: bytes) -> bytes:
    with Image.open(io.BytesIO(data)) as image:
        return (
            data if image.format == "JPEG" else _encoded(np.asarray(image.convert("RGB")), "JPEG")
        )


def _labelled_files(folder: Path | None) -> list[tuple[bytes, str, int]]:
    """The bytes, suffix and label of each image, shuffled. Noise, if there is no folder."""
    rng = np.random.default_rng(0)
    if folder is None:
        noise = rng.integers(0, 256, (100, 32, 32, 3), "uint8")
        return [(_encoded(pixels, "JPEG"), ".jpg", n % 10) for n, pixels in enumerate(noise)]
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    files = [
        (p.read_bytes(), p.suffix, n) for n, c in enumerate(classes) for p in sorted(c.iterdir())
    ]
    return [files[n] for n in rng.permutation(len(files))]


def _rows(folder: Path | None, count: int, batch_size: int, scratch: Path) -> Iterator[Row]:
    """Writes `count` images in each layout, repeating the given ones as often as it takes."""

    def repeated(items: list[Any]) -> list[Any]:
        return list(itertools.islice(itertools.cycle(items), count))

    def ours(source: Any) -> Any:
        return source.dataset(batch_size, _pipeline(), training=True)

    files = _labelled_files(folder)
    pixels = [np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) for data, _, _ in files]
    labels = repeated([label for _, _, label in files])
    stored = {"raw": [p.tobytes() for p in pixels], "png": [_encoded(p, "PNG") for p in pixels]}
    shards = {}
    for encoding, writer in itertools.product(stored, ("TensorFlow", "ours")):
        place, images = scratch / f"{encoding}-{writer}", repeated(stored[encoding])
        if writer == "ours":
            data = zip(repeated(pixels) if encoding == "raw" else images, labels, strict=True)
            options: dict[str, Any] = {
                "encoding": encoding,
                "num_shards": _SHARDS,
                "progress": False,
            }
            shards[encoding, writer] = ka.write_tfrecords(list(data), place / "train", **options)
        else:
            shards[encoding, writer] = by_hand.write(images, labels, place, _SHARDS)

    def from_records(encoding: str, writer: str, cached: bool) -> tuple[Any, Any]:
        source = ka.TFRecordSource(paths := shards[encoding, writer])
        theirs = (by_hand.from_cache if cached else by_hand.from_records)(
            paths, encoding, batch_size
        )
        return ours(source.cached() if cached else source), theirs

    def picked(balance: bool) -> tuple[Any, Any]:
        """A subset of all the records goes the way of a holdout. The other side does neither."""
        source = ka.TFRecordSource(paths := shards["raw", "ours"]).subset(range(count))
        dataset = source.dataset(batch_size, _pipeline(), training=True, balance=balance)
        return dataset, by_hand.from_records(paths, "raw", batch_size)

    def from_folder() -> tuple[Any, Any]:
        for number, (data, suffix, label) in enumerate(repeated(files)):
            path = scratch / "folder" / f"class_{label}" / f"{number}{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        augment = _pipeline(value_range=(0, 255))
        loaded = keras.utils.image_dataset_from_directory(
            scratch / "folder", image_size=(32, 32), batch_size=batch_size, verbose=False
        )
        theirs = loaded.map(lambda images, labels: (augment(images), labels), tf.data.AUTOTUNE)
        return ours(ka.ImageFolderSource(scratch / "folder")), theirs.prefetch(tf.data.AUTOTUNE)

    for encoding, cached in (("raw", False), ("png", False), ("png", True)):
        for writer in ("ours", "TensorFlow"):
            title = f"{encoding} records{', cached' * cached}{', no manifest' * (writer != 'ours')}"
            yield title, functools.partial(from_records, encoding, writer, cached)
    yield "class folder", from_folder
    yield "a subset, raw", functools.partial(picked, False)
    yield "balanced, raw", functools.partial(picked, True)


def _epoch(dataset: Any, count: int) -> tuple[float, float]:
    """Images a second over one whole epoch, and the seconds until its first batch."""
    start, first, seen = time.perf_counter(), 0.0, 0
    for images, _ in dataset:
        # The clock stops at the last batch. An iterator with an autotuner can take seconds to
        # close, which would count against the hand-written side.
        last = time.perf_counter() - start
        first = first or last
        seen += images.shape[0]
    if seen != count or images.dtype != tf.float32 or images.shape[1:] != (32, 32, 3):
        raise AssertionError(f"Got {seen} images, the last of them {images.dtype} {images.shape}.")
    return count / last, first


def _compare(datasets: tuple[Any, Any], count: int, rounds: int) -> dict[str, Any]:
    epochs = [[_epoch(dataset, count) for dataset in datasets] for _ in range(rounds + 1)]
    result: dict[str, Any] = {}
    for side, name in enumerate(("keras_augment", "by hand")):
        rates, starts = zip(*(both[side] for both in epochs[1:]), strict=True)
        result[name] = {
            "median": statistics.median(rates),
            "low": min(rates),
            "high": max(rates),
            "start_seconds": statistics.median(starts),
            "first_start_seconds": epochs[0][side][1],
        }
    return result | {"ratio": result["keras_augment"]["median"] / result["by hand"]["median"]}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?", help="class folders; else images are noise")
    parser.add_argument("--records", type=int, default=50_000)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5, help="epochs, after one that is not timed")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs, for the rows of photos")
    parser.add_argument("--photo-records", type=int, default=4_000)
    parser.add_argument("--only", default="", help="a part of the titles of the rows to run")
    parser.add_argument("--output", type=Path, default=Path("benchmark_output/files.json"))
    given, results = parser.parse_args(), {}
    side = "{median:>8,.0f}/s ({low:,.0f}-{high:,.0f}), starts in {start_seconds:.3f} s"
    with tempfile.TemporaryDirectory() as scratch:
        for title, make in _rows(given.folder, given.records, given.batch_size, Path(scratch)):
            if given.only in title:
                row = results[title] = _compare(make(), given.records, given.rounds)
                print(f"{title}: {row['ratio']:.2f}x")
                for name in ("keras_augment", "by hand"):
                    print(f"  {name:<14}{side.format(**row[name])}", flush=True)
        files = _labelled_files(given.folder)
        small = [(_as_jpeg(data), label) for data, _, label in files]
        sets = [packed.Set("small JPEGs", small, given.records, given.batch_size, 32)]
        if given.photos:
            photos = [
                (p.read_bytes(), n % 10) for n, p in enumerate(sorted(given.photos.iterdir()))
            ]
            sets.append(packed.Set("photos", photos, given.photo_records, 64, 224))
        for each in sets:
            results |= packed.run(each, given.only, given.rounds, Path(scratch))
    timing.save(results, given.output)


if __name__ == "__main__":
    main()
