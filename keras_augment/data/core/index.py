"""Describes what a source knows of its records without decoding: how many there are, and where.

Each record has an id, which also picks its random draws. Where a file holds many records, the id
has the file's number in its high 32 bits, and the record's place in that file in the low 32.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from keras_augment.data.core.problems import Problem

FILE = 2**32  # the step from one file's ids to the next's
UNKNOWN = -1

Size = tuple[int, int]  # height and width
Counting = Literal["stated", "exact", "sound", "none"]


@dataclass(frozen=True)
class Sizes:
    """Holds what is known of the images' sizes."""

    common: Size | None  # None if they are known to differ
    certain: bool  # whether `common` holds for all records, or only for a sample
    seen: np.ndarray  # a height and a width for each record, or for each of a sample

    @classmethod
    def of(cls, seen: Sequence[Size] | np.ndarray, *, certain: bool) -> "Sizes":
        sizes = np.array(seen, "int64").reshape(-1, 2)
        alike = len(sizes) and (sizes == sizes[0]).all()
        return cls((int(sizes[0, 0]), int(sizes[0, 1])) if alike else None, certain, sizes)

    @property
    def mean_pixels(self) -> float:
        return float(self.seen.prod(axis=1).sum()) / max(len(self.seen), 1)


class Index:
    """Locates the records of one source. A format subclasses `ListedIndex` or `StreamedIndex`."""

    files: Sequence[str]
    sizes: Sizes
    labelled = True  # False if the labels are all -1, as in some test splits
    max_boxes: int | None = None
    per_object: frozenset[str] = frozenset()  # the further keys that have a row for each box
    keypoint_pairs: list[tuple[int, int]] | None = None
    category_ids: list[int] | None = None
    ignored_class: int | None = None  # of mask pixels that have no class, if the format has one
    lacks_masks = False  # whether some objects have only a box, where others have masks
    ids_per_file = FILE
    most_copies = 1  # how often one record is listed, since a subset may repeat it
    _origin: "Index | None" = None

    def take_after(self, origin: "Index", ids: np.ndarray) -> None:
        """Makes this an index of the records of `origin` that have these ids."""
        self._origin, self.ids = origin, ids
        self.most_copies = int(np.unique(ids, return_counts=True)[1].max(initial=1))
        self.files, self.ids_per_file = origin.files, origin.ids_per_file
        self.labelled, self.max_boxes = origin.labelled, origin.max_boxes
        self.per_object, self.keypoint_pairs = origin.per_object, origin.keypoint_pairs
        self.category_ids, self.ignored_class = origin.category_ids, origin.ignored_class
        self.lacks_masks = origin.lacks_masks

    def count(self) -> int:
        raise NotImplementedError

    def class_names(self) -> list[str] | None:
        return self._origin.class_names() if self._origin else None

    def seems_sorted(self) -> bool:
        """Returns whether the records of a stream seem to be stored class by class."""
        return False

    def problems(self) -> list[Problem]:
        """Lists the damage that shows without decoding."""
        return []

    def lost(self) -> int:
        """Returns the number of records lost to `problems`. `count` leaves them out."""
        return len(self.problems())

    def place(self, id_: int) -> tuple[str, int | None]:
        """Returns a record's file, and its number there if the file holds several."""
        file, record = divmod(id_, self.ids_per_file)
        return self.files[file], record if self.ids_per_file > 1 else None


class ListedIndex(Index):
    """Locates records that can be read in any order, by their row in `ids`."""

    ids: np.ndarray

    def count(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Segment:
    """Describes a run of consecutive records in one file."""

    file: int
    first: int
    count: int  # or UNKNOWN: to the end of the file
    offset: int = 0  # the byte at which reading starts
    skip: int = 0  # records between there and `first`
    ends_file: bool = False  # whether a further record would be one too many


def total(segments: Sequence[Segment]) -> int:
    return sum(segment.count for segment in segments)


@dataclass(frozen=True)
class Container:
    """Names the file to open for a segment. Its first byte is the one at the segment's `offset`."""

    path: str
    compression: str = ""
    footer_bytes: int = 0  # that follow the last record, where all have one length


class StreamedIndex(Index):
    """Locates records that follow each other in files, which are read from the start."""

    record_bytes: int  # on average
    fixed_length = False  # whether records have just that length, and no framing

    def segments(self, counting: Counting) -> list[Segment]:
        """Returns the runs of records to read. `counting` says how far they must be counted.

        "exact" gives every count. "stated" leaves counts `UNKNOWN` where the user's total is taken
        on trust, and "none" wherever counting would take time. "sound" checks every record, and
        leaves out all that `problems` lists.
        """
        raise NotImplementedError

    def container(self, segment: Segment) -> Container:
        raise NotImplementedError

    def offsets(self, ids: np.ndarray) -> np.ndarray | None:
        """Returns the byte at which each of these records starts, if they can be read by that."""
        return None

    def damage_in(self, file: int) -> Problem:
        """Explains why a file did not give the records that it should have."""
        return Problem(self.files[file], None, "the file has changed since it was opened.")

    def miscount(self) -> ValueError:
        """Returns the error for when all the files together did not give `count` records."""
        raise NotImplementedError


class PickedStream(StreamedIndex):
    """Picks some of a stream's records by their `ids`. The others are read, but passed over."""

    is_sorted = False  # set on an index that is made to mix records which are sorted by class

    def __init__(self, origin: StreamedIndex, ids: np.ndarray) -> None:
        self.origin: StreamedIndex = origin.origin if isinstance(origin, PickedStream) else origin
        self.take_after(origin, ids)
        self.sizes = origin.sizes
        self.record_bytes, self.fixed_length = origin.record_bytes, origin.fixed_length

    @classmethod
    def of_sorted(cls, index: StreamedIndex) -> "PickedStream":
        """Lists all the records of a sorted stream, so that an order can take them one by one."""
        if isinstance(index, PickedStream):
            ids = index.ids
        else:
            runs = (s.file * FILE + s.first + np.arange(s.count) for s in index.segments("exact"))
            ids = np.concatenate(list(runs))
        listed = cls(index, ids)
        listed.is_sorted = True
        return listed

    def count(self) -> int:
        return len(self.ids)

    def seems_sorted(self) -> bool:
        return self.origin.seems_sorted()

    def segments_with(self, ids: np.ndarray) -> list[Segment]:
        """Returns the origin's segments, each cut down to the stretch that holds these ids."""
        ids, found = np.sort(ids), []
        for whole in self.origin.segments("none"):
            start = whole.file * FILE + whole.first
            end = (whole.file + 1) * FILE if whole.count == UNKNOWN else start + whole.count
            inside = ids[slice(*np.searchsorted(ids, [start, end]))] - start
            if len(inside):
                low, high = int(inside[0]), int(inside[-1]) + 1
                place = whole.file, whole.first + low, high - low
                found.append(Segment(*place, whole.offset, whole.skip + low))
        return found

    def container(self, segment: Segment) -> Container:
        return self.origin.container(segment)

    def damage_in(self, file: int) -> Problem:
        return self.origin.damage_in(file)
