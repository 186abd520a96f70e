"""Reads the rows of tar shards. A row holds a sample's members by their suffixes."""

import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

from keras_augment.data.codecs.cell_images import OnlyImage
from keras_augment.data.codecs.cells import Row
from keras_augment.data.core.index import HELD_BYTES
from keras_augment.data.core.problems import Problem, Unreadable
from keras_augment.data.files.stores import StoredFile, Unreachable
from keras_augment.data.files.workers import outcomes
from keras_augment.data.formats.shards import tar_members
from keras_augment.data.formats.shards.index import Counted, Shards
from keras_augment.data.formats.shards.tar_members import READ_ERRORS, Contents

KEY = "__key__"  # under which a row has its sample's name

_ROWS_AT_ONCE = 256  # whose places become Python's numbers


class TarShards(Shards):
    """Parses the members' headers once, to count them, and then reads them by their places."""

    def __init__(self, files: Sequence[StoredFile], max_bytes: int) -> None:
        super().__init__(files, max_bytes)
        self._contents: dict[int, Contents] = {}
        self._inflated: dict[int, bytes] = {}  # the compressed shards that were read by position

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inflated": {}}

    def _count_all(self) -> Iterator[Counted | ValueError]:
        found = outcomes(tar_members.contents_of, [(file,) for file in self.files], 1)
        for number, contents in enumerate(found):
            if isinstance(contents, ValueError):
                yield contents
                continue
            self._contents[number], path = contents, self.files[number].path
            yield [len(contents.keys)], [Problem(path, *each) for each in contents.faults.items()]

    def suffixes(self) -> set[str]:
        """Returns those of all the members, which takes counting them."""
        self.counted()
        return {suffix for shard in self._contents.values() for suffix in shard.suffixes}

    def rows(self, file: int, first: int, *, pixels: bool) -> Iterator[Row | Unreadable]:
        reads = self._reads(pixels)
        with tar_members.opened(self.files[file]) as stream:
            if contents := self._contents.get(file):
                for start in range(first, len(contents.keys), _ROWS_AT_ONCE):
                    yield from self._rows_at(stream, contents, start, _ROWS_AT_ONCE, reads)
                return
            samples = tar_members.samples(stream, reads, self.max_bytes)
            for sample in itertools.islice(samples, first, None):
                yield Unreadable(sample.fault) if sample.fault else {KEY: sample.key, **sample.data}

    def _reads(self, pixels: bool) -> Callable[[str], bool]:
        """Returns a test of whether the members with a suffix are wanted."""
        if self.cells is None:
            return lambda _: True
        cells = [cell for cell in self.cells if pixels or not cell.is_bulky]
        named, open_ = (
            {cell.path[0] for cell in cells},
            [c for c in cells if isinstance(c, OnlyImage)],
        )
        return lambda suffix: suffix in named or any(cell.takes(suffix) for cell in open_)

    def _rows_at(
        self,
        stream: BinaryIO,
        shard: Contents,
        first: int,
        count: int,
        reads: Callable[[str], bool],
    ) -> Iterator[Row | Unreadable]:
        bounds = shard.bounds[first : first + count + 1]
        starts, members = (
            (bounds - bounds[0]).tolist(),
            shard.members[bounds[0] : bounds[-1]].tolist(),
        )
        keys, suffixes = shard.keys[first : first + count].tolist(), shard.suffixes
        is_read, member_at = list(map(reads, suffixes)), tar_members.member_at
        for number, key, start, end in zip(itertools.count(first), keys, starts, starts[1:]):
            if number in shard.faults:
                yield Unreadable(shard.faults[number])
                continue
            row: Any = {KEY: key}
            try:
                for kind, offset, size in members[start:end]:
                    if is_read[kind]:
                        suffix = suffixes[kind]
                        row[suffix] = member_at(stream, suffix, offset, size, self.max_bytes)
            except Unreachable:
                raise
            except READ_ERRORS as error:
                row = Unreadable(tar_members.cause_of(error))
            yield row

    def can_seek(self, *, however_slow: bool) -> bool:
        inflated = sum(shard.length for shard in self._contents.values() if shard.is_gzip)
        return inflated <= HELD_BYTES and (however_slow or all(f.seeks_quickly for f in self.files))

    def row_at(self, path: str, number: int) -> Row | Unreadable:
        file = self.numbers[path]
        shard = self._contents[file]
        if shard.is_gzip and file not in self._inflated:
            self._inflated[file] = self._readable_part(file)
        stream = io.BytesIO(self._inflated[file]) if shard.is_gzip else self.files[file].open()
        with stream:
            return next(self._rows_at(stream, shard, number, 1, self._reads(True)))

    def _readable_part(self, file: int) -> bytes:
        pieces = []
        with tar_members.opened(self.files[file]) as stream:
            try:
                while piece := stream.read1(2**16):  # type: ignore[attr-defined]
                    pieces.append(piece)
            except Unreachable:
                raise
            except READ_ERRORS:
                pass  # counting has found that, and has marked the samples that it costs
        return b"".join(pieces)
