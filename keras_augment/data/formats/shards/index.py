"""Counts and locates the rows in a set of shards, whatever their format."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from keras_augment.data.codecs.cells import Cell, Row
from keras_augment.data.core.index import (
    FILE,
    FILES_AT_ONCE,
    UNKNOWN,
    Counting,
    Item,
    Segment,
    StreamedIndex,
    total,
)
from keras_augment.data.core.problems import Problem, Unreadable, report
from keras_augment.data.files.stores import StoredFile
from keras_augment.data.files.versions import Version, version_of
from keras_augment.data.formats import sorting

SAMPLED_SEGMENTS = 8

# The number of rows in each run that can be read by itself, and the faults that counting showed.
Counted = tuple[list[int], list[Problem]]


class Shards:
    """Reads the files of one format. It can be sent to a worker."""

    counts_quickly = False

    def __init__(self, files: Sequence[StoredFile], max_bytes: int) -> None:
        self.files, self.max_bytes = files, max_bytes
        self.numbers = {file.path: number for number, file in enumerate(files)}
        self.cells: Sequence[Cell] | None = None  # that are read. None stands for all
        self._counted: list[Counted | ValueError] | None = None

    def counted(self) -> list[Counted | ValueError]:
        """Goes through the files, once. The error is for one of which nothing can be read."""
        if self._counted is None:
            shown: Any = {"unit": "file", "delay": 3, "leave": False, "disable": None}
            self._counted = list(
                tqdm(self._count_all(), "Counting records", len(self.files), **shown)
            )
        return self._counted

    def _count_all(self) -> Iterable[Counted | ValueError]:
        raise NotImplementedError

    def starts(self) -> list[tuple[int, int]]:
        """Lists the files and rows at which reading can start, without counting any."""
        return [(file, 0) for file in range(len(self.files))]

    def rows(self, file: int, first: int, *, pixels: bool) -> Iterator[Row | Unreadable]:
        """Yields a file's rows from number `first` on. Raises ValueError if it cannot be opened."""
        raise NotImplementedError

    def values(self, cell: Cell) -> Iterator[tuple[int, int, Any]]:
        """Yields each row's file, number and value of one cell. Damage shows when it is read."""
        narrow = copy.copy(self)
        narrow.cells = [cell]
        for file in range(len(self.files)):
            with contextlib.suppress(ValueError):
                for number, row in enumerate(narrow.rows(file, 0, pixels=True)):
                    with contextlib.suppress(ValueError):
                        yield file, number, cell.value_in(row) if isinstance(row, dict) else None

    def can_seek(self, *, however_slow: bool) -> bool:
        """Prepares `row_at`, and returns whether that works. The files have been counted."""
        raise NotImplementedError

    def row_at(self, path: str, number: int) -> Row | Unreadable:
        raise NotImplementedError


def from_across(starts: Sequence[tuple[int, int]]) -> Sequence[tuple[int, int]]:
    """Picks a few places from across the set."""
    return starts[:: -(-len(starts) // SAMPLED_SEGMENTS) or 1]


class ShardIndex(StreamedIndex):
    """Gives each row an id. One that is damaged keeps its place, as an `Unreadable`."""

    needs_python = True
    label: Cell | None = None
    names: list[str] | None = None  # of the classes
    linked: Sequence[Callable[[Row], str | None]] = ()  # each gives a file that a row points to

    def __init__(
        self, shards: Shards, missing: list[Problem], on_error: str, num_records: int | None
    ) -> None:
        self._shards, self._missing, self._on_error = shards, missing, on_error
        self._stated, self._pixels = num_records, True
        self.files, self.read_at = [file.path for file in shards.files], shards.row_at

    def class_names(self) -> list[str] | None:
        return self.names

    @functools.cached_property
    def _counted(self) -> tuple[list[Segment], list[Problem], list[Problem]]:
        """The runs of rows, the files that give none, and the faults among the rows."""
        segments, unopened, faults = [], [], []
        for file, counted in enumerate(self._shards.counted()):
            if isinstance(counted, ValueError):
                unopened.append(Problem(self.files[file], None, str(counted)))
                continue
            counts, own_faults = counted
            firsts = itertools.accumulate(counts, initial=0)
            segments += [Segment(file, *run) for run in zip(firsts, counts, strict=False) if run[1]]
            faults += own_faults
        return segments, unopened, faults

    @functools.cached_property
    def _segments(self) -> list[Segment]:
        segments, unopened, faults = self._counted
        report(self._missing + unopened + faults, self._on_error)
        if self._stated not in (None, total(segments)) and self._on_error == "raise":
            raise ValueError(
                f"num_records={self._stated}, but the files hold {total(segments)}. Correct it, or "
                "leave it out."
            )
        return segments

    @property
    def _is_trusting(self) -> bool:
        return self._stated is not None and self._on_error == "raise"

    def count(self) -> int:
        return self._stated if self._stated and self._is_trusting else total(self._segments)

    def segments(self, counting: Counting) -> list[Segment]:
        if self._is_trusting and counting != "exact":
            return [Segment(file, 0, UNKNOWN) for file in range(len(self.files))]
        return self._segments

    def items_in(self, file: int, first: int = 0) -> Iterator[Item | None]:
        try:
            rows = self._shards.rows(file, first, pixels=self._pixels)
            yield from enumerate(rows, file * FILE + first)
        except ValueError:
            yield None

    def damage_in(self, file: int) -> Problem:
        try:
            next(self._shards.rows(file, 0, pixels=False), None)
        except ValueError as error:
            return Problem(self.files[file], None, str(error))
        return super().damage_in(file)

    def miscount(self) -> ValueError:
        self.segments("exact")  # which raises, unless all is well now
        return ValueError(
            f"A request for one of {self.files[:3]} has failed. Start the epoch again."
        )

    def problems(self) -> list[Problem]:
        """These include the files that have gone or changed since they were counted."""
        problems = self._missing + self._counted[1]
        for file in {segment.file for segment in self._counted[0]}:
            try:
                self._shards.files[file].open().close()
            except ValueError as error:
                problems.append(Problem(self.files[file], None, str(error)))
        return problems

    def lost(self) -> int:
        return len(self._missing + self._counted[1]) if self._on_error == "skip" else 0

    def without_pixels(self) -> "ShardIndex":
        self.count()  # so that the copy need not
        index = copy.copy(self)
        index._pixels = False
        return index

    def versions(self) -> list[Version]:
        rows = (row for _, row in self.without_pixels().items(False)) if self.linked else ()
        paths = {path_in(row) for row in rows if isinstance(row, dict) for path_in in self.linked}
        linked = [version_of(path) for path in sorted(filter(None, paths))]
        return [file.version for file in self._shards.files] + linked

    def offsets(self, ids: np.ndarray, *, however_slow: bool = False) -> np.ndarray | None:
        self.segments("exact")
        return ids % FILE if self._shards.can_seek(however_slow=however_slow) else None

    def mixes_in(self, buffer: int) -> bool:
        return max(segment.count for segment in self.segments("exact")) * FILES_AT_ONCE <= buffer

    def seems_sorted(self) -> bool:
        label, index = self.label, self.without_pixels()

        def labels_from(file: int, first: int) -> Iterator[Any]:
            assert label
            for item in index.items_in(file, first):
                with contextlib.suppress(ValueError):
                    if item and isinstance(item[1], dict):
                        yield repr(label.value_in(item[1]))

        starts = from_across(self._shards.starts())
        stretches = (itertools.islice(labels_from(*each), sorting.STRETCH) for each in starts)
        return bool(label) and sorting.is_sorted(stretches, [labels_from(*starts[0])])
