"""Describes what a source knows of its records without decoding: how many there are, and where.

Each record has an id, which also picks its random draws. Where a file holds many records, the id
has the file's number in its high 32 bits, and the record's place in that file in the low 32.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from keras_augment.data.core.problems import Damaged, Problem, Unreadable
from keras_augment.data.files.versions import Version, version_of

FILE = 2**32  # the step from one file's ids to the next's
UNKNOWN = -1
HELD_BYTES = 2**28  # of a stream's records that may wait for their turn
FILES_AT_ONCE = 16  # that a shuffled stream takes records from, in turn
_SMALL_PIXELS = 128 * 128
_SHUFFLED_RECORDS = 128

FROM_THE_START = (
    "These files are remote, or compressed in large pieces, so they can be read only from their "
    "start,"
)
READ_OTHERWISE = (
    "Read them through source.cached(folder), or write them again with "
    "ka.write_tfrecords(source, prefix), uncompressed and on a local disk."
)

Size = tuple[int, int]  # height and width
Item = tuple[int, Any]  # a record's id, and its data: what is stored, or its row in a list
Place = tuple[str, int | None]  # a record's file, and its number there if the file holds several
Counting = Literal["stated", "exact", "none"]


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

    @property
    def are_small(self) -> bool:
        """Whether handling a record costs as much as its pixels do."""
        return self.mean_pixels <= _SMALL_PIXELS


class Index:
    """Locates the records of one source. A format subclasses `ListedIndex` or `StreamedIndex`."""

    files: Sequence[str]
    sizes: Sizes
    labelled = True  # False if the labels are all -1, as in some test splits
    max_boxes: int | None = None
    per_object: frozenset[str] = frozenset()  # the further keys that have a row for each box
    keypoint_pairs: list[tuple[int, int]] | None = None
    category_ids: list[int] | None = None
    object_names: list[str] | None = None  # of the boxes' classes, where `class_names` are labels'
    ignored_class: int | None = None  # of mask pixels that have no class, if the format has one
    lacks_masks = False  # whether some objects have only a box, where others have masks
    ids_per_file = FILE
    needs_python = False  # whether a dataset has to call Python to read the records
    most_copies = 1  # how often one record is listed, since a subset may repeat it
    read_at: Callable[[str, int], Any] | None = None  # takes a file, and an offset in it
    locate: Callable[[int], Place] | None = None  # by id, where the id alone does not say
    _origin: "Index | None" = None

    def take_after(self, origin: "Index", ids: np.ndarray) -> None:
        """Makes this an index of the records of `origin` that have these ids."""
        self._origin, self.ids = origin, ids
        self.most_copies = int(np.unique(ids, return_counts=True)[1].max(initial=1))
        self.files, self.ids_per_file = origin.files, origin.ids_per_file
        self.labelled, self.max_boxes = origin.labelled, origin.max_boxes
        self.per_object, self.keypoint_pairs = origin.per_object, origin.keypoint_pairs
        self.category_ids, self.ignored_class = origin.category_ids, origin.ignored_class
        self.lacks_masks, self.needs_python = origin.lacks_masks, origin.needs_python
        self.read_at, self.locate = origin.read_at, origin.locate
        self.object_names = origin.object_names

    def count(self) -> int:
        raise NotImplementedError

    def items(self, strict: bool) -> Iterator[Item]:
        """Yields the records in their order. Damage to a file raises if `strict`, or is passed."""
        raise NotImplementedError

    def shuffled(self, seed: int, strict: bool) -> Iterator[Item]:
        """Yields the records well enough mixed for a look at a few."""
        raise NotImplementedError

    def by_position(self) -> "ListedIndex":
        """Returns an index that reads any record at once, and that can be sent to a worker."""
        raise NotImplementedError

    def class_names(self) -> list[str] | None:
        return self._origin.class_names() if self._origin else None

    def without_pixels(self) -> "Index":
        """Returns an index whose records may lack their images and masks, if that is quicker."""
        return self

    def versions(self) -> list[Version]:
        """Describes what the records are read from, so that a change to it shows."""
        return self._origin.versions() if self._origin else list(map(version_of, self.files))

    def seems_sorted(self) -> bool:
        """Returns whether the records of a stream seem to be stored class by class."""
        return False

    def problems(self) -> list[Problem]:
        """Lists the damage that shows without decoding."""
        return []

    def lost(self) -> int:
        """Returns the number of records lost to `problems`. `count` leaves them out.

        It is 0 unless the source skips damage, which is otherwise an error.
        """
        return len(self.problems())

    def place(self, id_: int) -> Place:
        if self.locate:
            return self.locate(id_)
        file, record = divmod(id_, self.ids_per_file)
        return self.files[file], record if self.ids_per_file > 1 else None

    def data_at(self, id_: int, offset: int) -> Any:
        """Reads one record. Without `read_at` the offset is a row, and that is its data."""
        try:
            return self.read_at(self.files[id_ // FILE], offset) if self.read_at else offset
        except ValueError as error:
            return Unreadable(str(error))


class ListedIndex(Index):
    """Locates records that can be read in any order. Each has a row in the format's fields."""

    ids: np.ndarray
    rows: np.ndarray  # or with `read_at`, offsets in the files

    @classmethod
    def after(cls, origin: Index, ids: np.ndarray, rows: np.ndarray, sizes: Sizes) -> "ListedIndex":
        """Lists the records of `origin` that have these ids, and so keep their random draws."""
        index = cls()
        index.take_after(origin, ids)
        index.rows, index.sizes = rows, sizes
        return index

    def count(self) -> int:
        return len(self.ids)

    def item(self, number: int) -> Item:
        id_ = int(self.ids[number])
        return id_, self.data_at(id_, int(self.rows[number]))

    def items(self, strict: bool) -> Iterator[Item]:
        return map(self.item, range(self.count()))

    def shuffled(self, seed: int, strict: bool) -> Iterator[Item]:
        return map(self.item, np.random.RandomState(seed % 2**32).permutation(self.count()))

    def by_position(self) -> "ListedIndex":
        index = ListedIndex.after(self, self.ids, self.rows, self.sizes)
        index._origin = None
        return index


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

    def items_in(self, file: int, first: int = 0) -> Iterator[Item | None]:
        """Yields a file's records, and None for each stretch of damage.

        A format may pass over the records before number `first`, if that saves time.
        """
        raise NotImplementedError

    def items_of(self, segment: Segment) -> Iterator[Item]:
        """Yields a segment's records. They end with an unreadable one if some are missing."""
        id_ = segment.file * FILE + segment.first
        end = None if segment.count == UNKNOWN else id_ + segment.count
        for item in self.items_in(segment.file, segment.first):
            if item and item[0] == id_:
                yield item
                if (id_ := id_ + 1) == end:
                    return
            elif item[0] > id_ if item else end is None:
                break
        else:
            if end in (None, id_):
                return
        yield id_, Unreadable(self.damage_in(segment.file).cause)

    def _sound_items(self, file: int, strict: bool) -> Iterator[Item]:
        for item in self.items_in(file):
            if item:
                yield item
            elif strict:
                raise Damaged([self.damage_in(file)])

    def items(self, strict: bool) -> Iterator[Item]:
        count = 0
        for file in range(len(self.files)):
            for item in self._sound_items(file, strict):
                count += 1
                yield item
        if strict and count != self.count():
            raise self.miscount()

    def shuffled(self, seed: int, strict: bool) -> Iterator[Item]:
        rng = np.random.RandomState(seed % 2**32)
        files = (self._sound_items(int(f), strict) for f in rng.permutation(len(self.files)))
        while opened := list(itertools.islice(files, FILES_AT_ONCE)):
            items = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*opened)))
            while block := list(itertools.islice(items, _SHUFFLED_RECORDS)):
                yield from (block[place] for place in rng.permutation(len(block)))

    def all_ids(self) -> np.ndarray:
        runs = (s.file * FILE + s.first + np.arange(s.count) for s in self.segments("exact"))
        return np.concatenate(list(runs))

    def by_position(self) -> ListedIndex:
        ids = self.all_ids()
        if (offsets := self.offsets(ids, however_slow=True)) is None:
            raise ValueError(f"{FROM_THE_START} and not by position. {READ_OTHERWISE}")
        index = ListedIndex.after(self, ids, offsets, self.sizes)
        index._origin = None
        return index

    def segments(self, counting: Counting) -> list[Segment]:
        """Returns the runs of records to read. `counting` says how far they must be counted.

        "exact" gives every count. "stated" leaves counts `UNKNOWN` where the user's total is taken
        on trust, and "none" wherever counting would take time.
        """
        raise NotImplementedError

    def container(self, segment: Segment) -> Container:
        raise NotImplementedError

    def offsets(self, ids: np.ndarray, *, however_slow: bool = False) -> np.ndarray | None:
        """Returns what `read_at` finds each of these records by, if that is about as quick."""
        return None

    def mixes_in(self, buffer: int) -> bool:
        """Returns whether its segments are so short that this buffer mixes even sorted records."""
        return False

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

    def count(self) -> int:
        return len(self.ids)

    def all_ids(self) -> np.ndarray:
        return self.ids

    def offsets(self, ids: np.ndarray, *, however_slow: bool = False) -> np.ndarray | None:
        return self.origin.offsets(ids, however_slow=however_slow)

    def mixes_in(self, buffer: int) -> bool:
        return self.origin.mixes_in(buffer)

    def without_pixels(self) -> "PickedStream":
        index = copy.copy(self)
        index.origin = cast(StreamedIndex, self.origin.without_pixels())
        return index

    def items_in(self, file: int, first: int = 0) -> Iterator[Item | None]:
        wanted = set(self.ids[self.ids // FILE == file].tolist())
        for item in self.origin.items_in(file, min(wanted) % FILE) if wanted else ():
            if item and item[0] in wanted:
                wanted.remove(item[0])
                yield item
            if not wanted:
                return
        yield from [None] * bool(wanted)

    def items(self, strict: bool) -> Iterator[Item]:
        if (np.diff(self.ids) > 0).all():
            yield from super().items(strict)
            return
        held = max(HELD_BYTES // max(self.record_bytes, 1), 1)
        for ids in np.split(self.ids, range(held, len(self.ids), held)):
            found = dict(PickedStream(self, np.unique(ids)).items(strict))
            yield from ((id_, found[id_]) for id_ in ids.tolist() if id_ in found)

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
