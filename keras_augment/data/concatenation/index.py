"""Locates the records of joined sources. An id holds a part's number and a place in that part."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.data.core.fields import Format, Record
from keras_augment.data.core.index import (
    FILE,
    FILES_AT_ONCE,
    Counting,
    Index,
    Item,
    ListedIndex,
    PickedStream,
    Place,
    Segment,
    Sizes,
    StreamedIndex,
)
from keras_augment.data.core.problems import Problem, Unreadable
from keras_augment.data.core.reader import Reader
from keras_augment.data.files.versions import Version
from keras_augment.targets.table import CLASS_MASKS

_LISTED_RUN = 32  # records of a listed part that a stream takes together


@dataclass(frozen=True)
class _Places:
    """Finds the file that a record came from. Unlike a part's index, it can be sent to a worker."""

    parts: Sequence[ListedIndex]

    def __call__(self, id_: int) -> Place:
        part, number = divmod(id_, FILE)
        return self.parts[part].place(int(self.parts[part].ids[number]))


class _Reading:
    """Reads a record of any part by its id, once it is open. Only then can it go to a worker."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self._formats = [reader.format for reader in readers]
        self._parts: list[Any] = [reader.index for reader in readers]

    def open(self, *, however_slow: bool) -> bool:
        """Returns whether all the parts can be read in any order."""
        for index in (part for part in self._parts if isinstance(part, StreamedIndex)):
            if index.offsets(index.all_ids()[:1], however_slow=however_slow) is None:
                return False
        self._parts = [index.by_position() for index in self._parts]
        return True

    def __call__(self, file: str, id_: int) -> Any:
        part, number = divmod(id_, FILE)
        return _data(part, self._parts[part], self._formats[part], self._parts[part].item(number))


def _data(part: int, index: Index, format: Format, item: Item) -> Any:
    id_, data = item
    return data if isinstance(data, Unreadable) else (part, Record(format, data, index.place(id_)))


def _ids_of(index: Index) -> np.ndarray:
    return index.all_ids() if isinstance(index, StreamedIndex) else index.ids


class _Joined(Index):
    """Holds what a listed and a streamed concatenation share."""

    needs_python = True
    names: list[str] | None = None  # of the classes

    def __init__(self, readers: Sequence[Reader]) -> None:
        self._readers, indices = list(readers), [reader.index for reader in readers]
        self._part_ids = list(map(_ids_of, indices))
        self.files = [f"source {number} of the concatenation" for number in range(len(readers))]
        self.ids = np.concatenate(
            [part * FILE + np.arange(len(ids)) for part, ids in enumerate(self._part_ids)]
        )
        sizes = [index.sizes for index in indices]
        seen = np.concatenate([each.seen for each in sizes])
        is_alike = len({each.common for each in sizes}) == 1
        self.sizes = Sizes(
            sizes[0].common if is_alike else None, all(s.certain for s in sizes), seen
        )
        bare = [
            ListedIndex.after(i, ids, ids, i.sizes)
            for i, ids in zip(indices, self._part_ids, strict=True)
        ]
        for index in bare:
            index._origin = index.read_at = None
        self.locate, self._reading = _Places(bare), _Reading(readers)
        self.read_at = self._reading

    def count(self) -> int:
        return len(self.ids)

    def class_names(self) -> list[str] | None:
        return self.names

    def problems(self) -> list[Problem]:
        return [problem for reader in self._readers for problem in reader.index.problems()]

    def lost(self) -> int:
        return sum(reader.index.lost() for reader in self._readers)

    def versions(self) -> list[Version]:
        return [version for reader in self._readers for version in reader.index.versions()]


class JoinedList(_Joined, ListedIndex):
    """Reads the records of all the parts in any order, so that they are shuffled fully."""

    def without_pixels(self) -> Index:
        """A stream passes over its images only when it is read in its own order."""
        if all(isinstance(reader.index, ListedIndex) for reader in self._readers):
            return self
        return JoinedStream(self._readers).without_pixels()


class JoinedStream(_Joined, StreamedIndex):
    """Reads the parts in runs, since some can be read only in order. Each counts as one file."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        super().__init__(readers)
        counts = list(map(len, self._part_ids))
        self.record_bytes = int(np.average(list(map(_record_bytes, readers)), weights=counts))
        self._runs = [_runs(r.index, ids) for r, ids in zip(readers, self._part_ids, strict=True)]

    def all_ids(self) -> np.ndarray:
        return self.ids

    def segments(self, counting: Counting) -> list[Segment]:
        return [
            Segment(part, first, end - first)
            for part, bounds in enumerate(self._runs)
            for first, end in itertools.pairwise(bounds.tolist())
        ]

    def items_in(self, file: int, first: int = 0) -> Iterator[Item]:
        bounds, reader = self._runs[file], self._readers[file]
        for start, end in itertools.pairwise([first, *bounds[bounds > first].tolist()]):
            items = self._items(reader.index, self._part_ids[file], start, end)
            for number, item in enumerate(items, start):
                yield file * FILE + number, _data(file, reader.index, reader.format, item)

    @staticmethod
    def _items(index: Index, ids: np.ndarray, start: int, end: int) -> Iterator[Item]:
        if isinstance(index, ListedIndex):
            yield from map(index.item, range(start, end))
            return
        assert isinstance(index, StreamedIndex)
        found, item = PickedStream(index, ids[start:end]).items(False), None
        for id_ in ids[start:end].tolist():
            if (item := item or next(found, None)) and item[0] == id_:
                yield item
                item = None
            else:
                yield id_, Unreadable(index.damage_in(id_ // FILE).cause)

    def without_pixels(self) -> "JoinedStream":
        index = copy.copy(self)
        index._readers = [reader.without_pixels() for reader in self._readers]
        return index

    def offsets(self, ids: np.ndarray, *, however_slow: bool = False) -> np.ndarray | None:
        return ids if however_slow and self._reading.open(however_slow=True) else None

    def seems_sorted(self) -> bool:
        return True  # by source, at least

    def mixes_in(self, buffer: int) -> bool:
        """It does if no run is a large share of the whole, and a sorted part's runs are short."""
        longest = max(segment.count for segment in self.segments("exact"))
        streams = (r.index for r in self._readers if isinstance(r.index, StreamedIndex))
        are_mixed = all(index.mixes_in(buffer) or not index.seems_sorted() for index in streams)
        return are_mixed and longest <= max(self.count() // FILES_AT_ONCE, buffer // FILES_AT_ONCE)


def _record_bytes(reader: Reader) -> float:
    """Estimates what a record takes in a buffer. A file has about a fifth of its pixels' bytes."""
    index, images = reader.index, reader.format.images
    if isinstance(index, StreamedIndex):
        return index.record_bytes
    pixels = index.sizes.mean_pixels * (images.shape[-1] or 1) * np.dtype(images.dtype).itemsize
    masks = index.sizes.mean_pixels * (CLASS_MASKS in reader.format.stored)
    return float(pixels / (5 if getattr(images, "wanted", None) else 1) + masks)


def _runs(index: Index, ids: np.ndarray) -> np.ndarray:
    """Returns the places at which a part's runs start, and then its end."""
    if not isinstance(index, StreamedIndex):
        return np.append(np.arange(0, len(ids), _LISTED_RUN), len(ids))
    origin = index.origin if isinstance(index, PickedStream) else index
    starts = [segment.file * FILE + segment.first for segment in origin.segments("exact")]
    cuts: Any = np.searchsorted(ids, starts) if (np.diff(ids) >= 0).all() else []
    return np.unique([0, *cuts, len(ids)])


def index_of(readers: Sequence[Reader]) -> JoinedList | JoinedStream:
    index = JoinedList(readers)
    index.rows = index.ids
    return index if index._reading.open(however_slow=False) else JoinedStream(readers)
