"""Decodes a source into a table, or reuses a saved table that is still up to date."""

import contextlib
import hashlib
import math
import shutil
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.arguments import refuse
from keras_augment.data.cache import room
from keras_augment.data.cache import table as tables
from keras_augment.data.codecs import further, resizing, runs
from keras_augment.data.codecs.held import Held, HeldImages
from keras_augment.data.core.fields import RUNS, Field, Format, Record, is_plane, numpy_dtype
from keras_augment.data.core.index import ListedIndex, Sizes
from keras_augment.data.core.reader import Reader
from keras_augment.data.files.locks import locked
from keras_augment.data.files.paths import is_hidden
from keras_augment.data.files.versions import version_of
from keras_augment.data.reading.survey import CACHING
from keras_augment.targets.table import BUILT_IN

Decoded = Callable[[Callable[[Record], Any], str], Iterator[tuple[int, Any]]]  # `Source._decoded`


def cached(
    origin: Reader, decoded: Decoded, folder: Path | None, resize: resizing.Resize
) -> tuple[Reader, int]:
    """Returns a reader of the origin's decoded records, and how many of those were left out.

    They are kept in `folder`, or else in memory.
    """
    if folder is None:
        writer = tables.TableWriter(None)
        table = writer.in_memory(_fill(writer, origin, decoded, resize, room.in_memory()))
    else:
        table = _on_disk(origin, decoded, folder, resize)
    held = {key: _held(key, stored, origin.format[key]) for key, stored in table.columns.items()}
    sizes = Sizes.of(table.columns["images"].shapes[:, -3:-1], certain=True)
    index = ListedIndex.after(origin.index, table.ids, np.arange(len(table.ids)), sizes)
    index.needs_python, index.read_at = False, None
    identity = replace(origin.identity, settings=(origin.identity.settings, resize))
    format = Format(origin.format.fields | held)
    return Reader(index, format, identity, is_cache=True, whole=origin.whole), table.skipped


def _held(key: str, stored: tables.Stored, origin: Field) -> Field:
    shapes, is_image = stored.shapes, is_plane(key, origin)
    # Other targets keep their open sides, so that they are padded as before.
    are_fixed = (shapes == shapes[0]).all(0) if is_image else [s is not None for s in origin.shape]
    shape = tuple(int(s) if fixed else None for s, fixed in zip(shapes[0], are_fixed, strict=True))
    own: Any = {"dtype": origin.dtype, "shape": shape, "on_request": origin.on_request}
    return (HeldImages if is_image else Held)(values=stored.values, shapes=shapes, **own)


def _on_disk(
    origin: Reader, decoded: Decoded, folder: Path, resize: resizing.Resize
) -> tables.Table:
    """Loads the source's table from `folder`, filling it first if it is absent or stale.

    A table's name has one digest of the source's location, and one of its settings and files. So
    several sources can share a folder, and each replaces only its own earlier table.
    """
    for searched in (Path(path).expanduser().resolve() for path in origin.identity.searched):
        inside = folder.resolve().is_relative_to(searched)
        if inside and not any(map(is_hidden, folder.resolve().relative_to(searched).parts)):
            allowed = f"outside {searched}, where it would be taken for a class or for data"
            raise refuse("folder", str(folder), allowed)
    files = [*origin.index.versions(), *map(version_of, origin.identity.further_files)]
    owner = "keras_augment-" + _digest(origin.identity.location)
    place = folder / f"{owner}-{_digest((tables.VERSION, origin.identity.settings, resize, files))}"
    dtypes = {key: numpy_dtype(origin.format[key].dtype) for key in origin.format.stored}
    if table := _load(place, dtypes):
        return table
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / f".{owner}.lock", wait=True):
        if table := _load(place, dtypes):  # another process has just filled it
            return table
        for stale in folder.glob(f"{owner}-*"):
            shutil.rmtree(stale)
        staging = folder / f"{owner}-partial"
        staging.mkdir()
        try:
            with contextlib.closing(tables.TableWriter(staging)) as writer:
                writer.save(_fill(writer, origin, decoded, resize, room.on_disk(folder)))
            staging.rename(place)  # only now can it be found
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return tables.load(place, dtypes)


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _load(place: Path, dtypes: dict[str, np.dtype]) -> tables.Table | None:
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return tables.load(place, dtypes)
    return None


def _fill(
    writer: tables.TableWriter,
    origin: Reader,
    decoded: Decoded,
    resize: resizing.Resize,
    space: room.Room,
) -> int:
    """Decodes all records into `writer`. Returns the number that were left out."""
    count, kept = origin.index.count(), 0
    space.require(count * _record_bytes(origin, resize))
    for id_, arrays in decoded(lambda record: _resized(record, resize), CACHING):
        writer.add(id_, arrays)
        kept += 1
        if writer.bytes_written > space.bytes:  # the sample's sizes were not typical
            space.require(writer.bytes_written / kept * count)
    if not kept:
        raise ValueError(
            "No record can be read, so there is nothing to cache. See source.verify()."
        )
    return count - kept + origin.index.lost()


def _record_bytes(origin: Reader, resize: resizing.Resize) -> float:
    """Estimates a decoded record's size. Lengths that vary, such as of boxes, count as 1."""
    sizes, counts = np.unique(origin.index.sizes.seen, axis=0, return_counts=True)
    pixels = [np.prod(resizing.new_size(height, width, resize)) for height, width in sizes.tolist()]
    mean_pixels, total = float(np.dot(pixels, counts)) / max(counts.sum(), 1), 0.0
    for name in origin.format.stored:
        sides: list[Any] = list((field := origin.format[name]).shape)
        if is_plane(name, field):
            sides[-3:-1] = [mean_pixels]
        elif tuple(sides[:2]) == origin.index.sizes.common:
            sides[:2] = [mean_pixels]
        total += math.prod(side or 1 for side in sides) * numpy_dtype(field.dtype).itemsize
    return total


def _resized(record: Record, resize: resizing.Resize) -> dict[str, np.ndarray]:
    format = record.format
    arrays = {key: np.asarray(record[key], numpy_dtype(format[key].dtype)) for key in format.stored}
    before = arrays["images"].shape[-3], arrays["images"].shape[-2]
    size = resizing.new_size(*before, resize)
    if size == before:
        return arrays

    def resized(name: str, array: np.ndarray) -> np.ndarray:
        if name == RUNS:
            return np.array([runs.resized(each, before, size) for each in array], object)
        if not is_plane(name, format[name]):
            return further.resized(name, array, before, size)
        return (resizing.resized_image if BUILT_IN[name].blends else resizing.resized_mask)(
            array, size
        )

    return {name: resized(name, a).astype(a.dtype, copy=False) for name, a in arrays.items()}
