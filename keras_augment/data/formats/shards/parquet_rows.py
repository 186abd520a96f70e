"""Reads the rows of Parquet files with pyarrow, a few pages at a time."""

import contextlib
import functools
import itertools
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote

import numpy as np
from tqdm.auto import tqdm

from keras_augment.data.codecs.cells import Row
from keras_augment.data.core.index import HELD_BYTES
from keras_augment.data.core.problems import Unreadable, too_large
from keras_augment.data.files import foreign
from keras_augment.data.files.stores import StoredFile, Unreachable
from keras_augment.data.formats.shards import hugging_face
from keras_augment.data.formats.shards.discovery import REQUESTS_AT_ONCE
from keras_augment.data.formats.shards.index import Counted, Shards
from keras_augment.libraries import parquet, pyarrow

_BATCH_ROWS, _BATCH_BYTES = 256, 2**20
# Row groups are joined into runs of up to this much, since opening a run has a cost.
_RUN_ROWS, _RUN_BYTES = 512, 2**22
_SMALL_GROUP_BYTES = 2**25  # that may be read for one row's sake
_LOOK_AHEAD = 2**22  # bytes between two values, such as a page's header and its levels
_FOOTERS = 32  # that are kept
_holding = threading.Lock()


@contextlib.contextmanager
def _as_damage(cause: str) -> Iterator[None]:
    try:
        yield
    except Unreachable:
        raise
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise ValueError(f"{cause} ({' '.join(str(error).split())})") from None


@functools.lru_cache(_FOOTERS)
def footer_of(file: StoredFile) -> Any:
    with file.open() as stream:
        try:
            with _as_damage("it is truncated, or is no Parquet file."):
                return parquet.read_metadata(stream)
        except ValueError as error:
            stream.seek(0)
            head = stream.read(foreign.HEAD_BYTES)
            cause = None if head.startswith(b"PAR1") else foreign.cause_for(head)
            raise ValueError(cause or str(error)) from None


class ParquetShards(Shards):
    """Reads only the columns that its cells need. A damaged row group costs only its own rows."""

    counts_quickly = True

    def __init__(self, files: Sequence[StoredFile], max_bytes: int) -> None:
        parquet.require()
        super().__init__(files, max_bytes)
        self._groups: dict[int, np.ndarray] = {}  # by file: each group's rows and bytes
        self._ends: dict[int, np.ndarray] = {}  # and the row before which each group ends
        self._spans: dict[int, dict[str, np.ndarray]] | None = None  # see `_located`
        self._tables: dict[tuple[int, int], Any] = {}  # the groups that `row_at` has read lately
        self._held_bytes = 0  # of those
        self.with_gaps: set[str] = set()  # the leaves of columns that may lack some values

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": {}, "_held_bytes": 0}

    def _count_all(self) -> list[Counted | ValueError]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            counts, classes = zip(*pool.map(self._count, range(len(self.files))), strict=True)
        hugging_face.require_same_classes(dict(zip(self.numbers, classes, strict=True)))
        return list(counts)

    def _count(self, file: int) -> tuple[Counted | ValueError, hugging_face.Classes | None]:
        try:
            footer = footer_of(self.files[file])
        except ValueError as error:
            return error, None
        groups = list(map(footer.row_group, range(footer.num_row_groups)))
        for chunk in (group.column(n) for group in groups for n in range(group.num_columns)):
            if not chunk.statistics or chunk.statistics.null_count != 0:
                self.with_gaps.add(chunk.path_in_schema)
        sizes = [(group.num_rows, group.total_byte_size) for group in groups]
        self._groups[file] = np.array(sizes, "int64").reshape(-1, 2)
        self._ends[file] = np.cumsum(self._groups[file][:, 0])
        runs, held = [0], 0
        for rows, size in sizes:
            if runs[-1] + rows > _RUN_ROWS or held + size > _RUN_BYTES:
                runs.append(0)
                held = 0
            runs[-1], held = runs[-1] + rows, held + size
        return (runs, []), hugging_face.classes_in(footer.metadata)

    def starts(self) -> list[tuple[int, int]]:
        self.counted()
        return [
            (file, int(end - rows))
            for file, groups in sorted(self._groups.items())
            for rows, end in zip(groups[:, 0], self._ends[file], strict=True)
            if rows
        ]

    def _columns(self, footer: Any, pixels: bool) -> list[str] | None:
        """Without `pixels`, an image's struct still gives its path."""
        if self.cells is None:
            return None
        leaves = {footer.schema.column(n).path for n in range(footer.num_columns)}
        columns = set()
        for cell in self.cells:
            if pixels or not cell.is_bulky or self._is_text(footer, cell.key):
                columns.add(cell.key if cell.key in leaves else cell.path[0])
            else:
                columns |= {f"{cell.key}.path"} & leaves
        return sorted(columns)

    @staticmethod
    def _is_text(footer: Any, leaf: str) -> bool:
        columns = map(footer.schema.column, range(footer.num_columns))
        return any(each.path == leaf and each.logical_type.type == "STRING" for each in columns)

    @contextlib.contextmanager
    def _opened(self, file: int) -> Iterator[Any]:
        stored = self.files[file]
        footer, buffer = footer_of(stored), stored.buffer_bytes
        how = {"buffer_size": buffer, "pre_buffer": False, "page_checksum_verification": True}
        with stored.open() as stream:
            yield parquet.ParquetFile(stream, metadata=footer, **how)

    def rows(self, file: int, first: int, *, pixels: bool) -> Iterator[Row | Unreadable]:
        with self._opened(file) as reader:
            columns, shared = (
                self._columns(reader.metadata, pixels),
                _partition_of(self.files[file]),
            )
            passed = int(np.searchsorted(self._ends[file], first, "right")) if first else 0
            start = int(self._ends[file][passed - 1]) if passed else 0
            for group in range(passed, reader.num_row_groups):
                end = start + reader.metadata.row_group(group).num_rows
                try:
                    for batch in self._batches(reader, group, columns):
                        with _as_damage("its row group is corrupt."):
                            rows = batch.slice(min(max(first - start, 0), len(batch))).to_pylist()
                        start += len(batch)
                        yield from [shared | row for row in rows] if shared else rows
                except ValueError as error:
                    yield from itertools.repeat(Unreadable(str(error)), end - max(start, first))
                start = end

    def _batches(self, reader: Any, group: int, columns: list[str] | None) -> Iterator[Any]:
        facts, count = reader.metadata.row_group(group), 0
        for chunk in map(facts.column, range(facts.num_columns)):
            name = chunk.path_in_schema
            is_read = columns is None or name in columns or name.partition(".")[0] in columns
            each = chunk.total_uncompressed_size // max(facts.num_rows, 1)
            if is_read and each > self.max_bytes:  # which is all that shows before it is read
                raise ValueError(too_large(each, self.max_bytes, f"on average, its {name!r}"))
        length = min(_BATCH_ROWS, _BATCH_BYTES * facts.num_rows // max(facts.total_byte_size, 1))
        with _as_damage("its row group is corrupt."):
            for batch in reader.iter_batches(max(length, 1), [group], columns, use_threads=False):
                count += len(batch)
                yield batch
        if count < facts.num_rows:
            raise ValueError("its row group is corrupt, and ends before this row.")

    def can_seek(self, *, however_slow: bool) -> bool:
        sizes = np.concatenate([groups[:, 1] for groups in self._groups.values()])
        if sizes.sum() <= HELD_BYTES:
            return True
        if not however_slow and not all(file.seeks_quickly for file in self.files):
            return False
        if self._spans is None:
            self._spans = self._all_located()
        return bool(self._spans) or (however_slow and sizes.max() <= _SMALL_GROUP_BYTES)

    def _all_located(self) -> dict[int, dict[str, np.ndarray]]:
        found = {}
        for file in tqdm(
            self._groups, "Locating images", unit="file", delay=3, leave=False, disable=None
        ):
            if (spans := self._located(file)) is None:
                return {}
            found[file] = spans
        return found

    def _located(self, file: int) -> dict[str, np.ndarray] | None:
        """Returns the offset and the size of each image and mask, by their column.

        pyarrow can only read a row group from its start. But `datasets` stores images without
        compression, so each lies in the file as it is, and can be found there. Otherwise
        this returns None.
        """
        found: dict[str, list[tuple[int, int]]] = {}
        bulky = {cell.key for cell in self.cells or () if cell.is_bulky}
        if any(len(cell.path) > 1 for cell in self.cells or () if cell.is_bulky):
            return None
        with self._opened(file) as reader, self.files[file].open() as stream:
            for group in range(reader.num_row_groups):
                facts = reader.metadata.row_group(group)
                for chunk in map(facts.column, range(facts.num_columns)):
                    name = chunk.path_in_schema
                    if name.removesuffix(".bytes") not in bulky:
                        continue
                    if chunk.compression != "UNCOMPRESSED" or chunk.has_dictionary_page:
                        return None
                    try:
                        batches = self._batches(reader, group, [name])
                        values = (_leaf(v) for batch in batches for v in batch[0].to_pylist())
                        found.setdefault(name, []).extend(_spans_of(values, stream, chunk))
                    except ValueError:
                        return None
        return {name: np.array(spans, "int64") for name, spans in found.items()}

    def row_at(self, path: str, number: int) -> Row | Unreadable:
        file = self.numbers[path]
        ends = self._ends[file]
        group = int(np.searchsorted(ends, number, "right"))
        table = self._table(file, group)
        (row,) = table.slice(number - int(ends[group]) + len(table), 1).to_pylist()
        for name, spans in self._spans[file].items() if self._spans else ():
            offset, size = spans[number].tolist()
            with self.files[file].open() as stream:
                stream.seek(offset)
                data = stream.read(size) or None
            column = name.removesuffix(".bytes")
            row[column] = data if column == name else (row.get(column) or {}) | {"bytes": data}
        return _partition_of(self.files[file]) | row

    def _table(self, file: int, group: int) -> Any:
        if (table := self._tables.get((file, group))) is None:
            with self._opened(file) as reader:
                columns = self._columns(reader.metadata, pixels=not self._spans)
                table = pyarrow.Table.from_batches(list(self._batches(reader, group, columns)))
            with _holding:
                self._held_bytes += table.nbytes * ((file, group) not in self._tables)
                self._tables[file, group] = table
                while len(self._tables) > 1 and self._held_bytes > 2 * HELD_BYTES:
                    self._held_bytes -= self._tables.pop(next(iter(self._tables))).nbytes
        return table


def _partition_of(file: StoredFile) -> Row:
    """A partitioned set keeps some columns in the names of its folders, as in "label=cat"."""
    pairs = re.findall(r"(?<![^/\\])(\w+)=([^/\\]+)(?=[/\\])", file.path)
    return {
        key: int(text) if re.fullmatch(r"-?\d+", text) else unquote(text) for key, text in pairs
    }


def _leaf(value: Any) -> bytes:
    return (value["bytes"] if isinstance(value, dict) else value) or b""


def _spans_of(values: Iterator[bytes], stream: Any, chunk: Any) -> Iterator[tuple[int, int]]:
    """Finds each value among a column's stored bytes, where its length comes before it."""
    start, window, used = chunk.data_page_offset, b"", 0
    for value in values:
        wanted = len(value).to_bytes(4, "little") + value
        if value and len(window) - used < len(wanted) + _LOOK_AHEAD // 2:
            start += used
            stream.seek(start)
            window, used = stream.read(len(wanted) + _LOOK_AHEAD), 0
        if value:
            is_next = window.startswith(wanted, used)
            used = (used if is_next else window.index(wanted, used)) + len(wanted)
        yield start + used - len(value), len(value)
