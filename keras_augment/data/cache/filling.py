"""Decodes a source into a table, or reuses a saved table that is still up to date."""

import contextlib
import hashlib
import itertools
import math
import shutil
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import loky
import numpy as np
from tqdm.auto import tqdm

from keras_augment.arguments import refuse
from keras_augment.data.cache import room
from keras_augment.data.cache import table as tables
from keras_augment.data.cache.reading import CacheDecoder, CacheIndex
from keras_augment.data.codecs import further, resizing, runs
from keras_augment.data.core.reader import Reader
from keras_augment.data.files.locks import locked
from keras_augment.data.files.paths import absolute, is_hidden, is_remote, located
from keras_augment.data.tfdata.blame import unwrapping
from keras_augment.data.tfdata.columns import CLASS_MASKS
from keras_augment.data.tfdata.dataset import decoded_groups
from keras_augment.data.tfdata.decoders.instances import RUNS
from keras_augment.data.tfdata.tally import Tally
from keras_augment.engine.points import BOXES

Group = tuple[np.ndarray, dict[str, np.ndarray]]  # ids, and the flat arrays of those records


def cached(
    origin: Reader, tally: Tally | None, folder: Path | None, resize: resizing.Resize
) -> Reader:
    """Returns a reader of the origin's decoded records, kept in `folder` or else in memory."""
    if folder is None:
        writer = tables.TableWriter(None)
        table = writer.in_memory(_fill(writer, origin, tally, resize, room.in_memory()))
    else:
        table = _on_disk(origin, tally, folder, resize)
    identity = replace(origin.identity, settings=(origin.identity.settings, resize))
    decoder = CacheDecoder(table, origin)
    index = CacheIndex(table, origin.index)
    return Reader(index, decoder, identity, is_cache=True, whole=origin.whole)


def _on_disk(
    origin: Reader, tally: Tally | None, folder: Path, resize: resizing.Resize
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
    paths = [*origin.index.files, *origin.identity.further_files]
    files = [(path, _version_of(path)) for path in absolute("files", paths)]
    owner = "keras_augment-" + _digest(origin.identity.location)
    place = folder / f"{owner}-{_digest((tables.VERSION, origin.identity.settings, resize, files))}"
    specs = origin.element_spec(None, origin.keys.stored)
    dtypes = {name: np.dtype(spec.dtype.as_numpy_dtype) for name, spec in specs.items()}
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
                writer.save(_fill(writer, origin, tally, resize, room.on_disk(folder)))
            staging.rename(place)  # only now can it be found
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return tables.load(place, dtypes)


def _version_of(path: str) -> Any:
    """Returns something that changes whenever the file is written."""
    file = located(path.removeprefix("file://"))
    status = file.stat()
    if not is_remote(file):  # a program can set the modification time, but not the other two
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    # A bucket sets the time itself. Where a file system keeps none, only the contents tell.
    return status.st_size, status.st_mtime_ns or hashlib.sha256(file.read_bytes()).digest()


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _load(place: Path, dtypes: dict[str, np.dtype]) -> tables.Table | None:
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return tables.load(place, dtypes)
    return None


def _fill(
    writer: tables.TableWriter,
    origin: Reader,
    tally: Tally | None,
    resize: resizing.Resize,
    space: room.Room,
) -> int:
    """Decodes all records into `writer`. Returns the number that were left out."""
    count, kept = origin.index.count(), 0
    space.require(count * _record_bytes(origin, resize))
    decoded = decoded_groups(origin, tally, origin.keys.stored)
    groups = (group for group in decoded.as_numpy_iterator() if len(group[0]))
    with tqdm(desc="Caching", total=count, unit="image") as bar, unwrapping():
        for ids, arrays in groups if resize is None else _all_resized(groups, resize):
            writer.add(ids, arrays)
            kept += len(ids)
            bar.update(len(ids))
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
    for name, spec in origin.element_spec(None, origin.keys.stored).items():
        sides: list[Any] = spec.shape.as_list()
        if name in ("images", CLASS_MASKS):
            sides[-3:-1] = [mean_pixels]
        elif tuple(sides[:2]) == origin.index.sizes.common:
            sides[:2] = [mean_pixels]
        total += (
            math.prod(side or 1 for side in sides) * np.dtype(spec.dtype.as_numpy_dtype).itemsize
        )
    return total


def _all_resized(groups: Iterator[Group], resize: resizing.Resize) -> Iterator[Group]:
    cores = loky.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        while some := list(itertools.islice(groups, 4 * cores)):
            yield from pool.map(lambda group: (group[0], _resized(group[1], resize)), some)


def _resized(arrays: dict[str, np.ndarray], resize: resizing.Resize) -> dict[str, np.ndarray]:
    before = arrays["images"].shape[-3:-1]
    size = resizing.new_size(before[0], before[1], resize)
    if size == before:
        return arrays
    new = {"images": resizing.resized_image(arrays["images"], size)}
    if (masks := arrays.get(CLASS_MASKS)) is not None:
        new[CLASS_MASKS] = np.stack([resizing.resized_mask(mask, size) for mask in masks])
    if BOXES in arrays:
        new[BOXES] = arrays[BOXES] * np.array([size[1] / before[1], size[0] / before[0]] * 2)
    if RUNS in arrays:
        counts = [runs.resized(each, before, size) for each in arrays[RUNS].flat]
        new[RUNS] = np.array(counts, object).reshape(arrays[RUNS].shape)
    for name in arrays.keys() - new.keys():
        new[name] = rows = arrays[name]
        if rows.ndim > 1:
            new[name] = np.stack([further.resized(name, row, before, size) for row in rows])
    return {name: new[name].astype(array.dtype, copy=False) for name, array in arrays.items()}
