"""Stores decoded records as a table: for each key, its arrays end to end, and their shapes.

On disk a table is a folder. For the nth key, `n.values` holds the bare numbers and `n.npz` the
shapes. The values are mapped into memory, not read. `table.json` describes the other files, and is
only compared with them: no value is taken from it.
"""

import ctypes
import io
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.backend import ALIGNMENT

VERSION = 3


@dataclass(frozen=True)
class Stored:
    """Holds all the arrays of one key."""

    values: np.ndarray  # flat
    shapes: np.ndarray  # a row for each record


@dataclass(frozen=True)
class Table:
    """Holds the arrays of all records, with the ids that they had in their source."""

    columns: dict[str, Stored]
    ids: np.ndarray
    skipped: int  # records of the source that could not be read


class TableWriter:
    """Collects records, in memory or in an empty `folder`."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._ids: list[int] = []
        self._columns: dict[str, _ColumnWriter] = {}
        self.bytes_written = 0

    def add(self, id_: int, arrays: Mapping[str, np.ndarray]) -> None:
        self._ids.append(id_)
        for name, array in sorted(arrays.items()):
            if name not in self._columns:
                path = self._folder and self._folder / f"{len(self._columns)}.values"
                self._columns[name] = _ColumnWriter(path, array.dtype)
            self.bytes_written += self._columns[name].add(array)

    def close(self) -> None:
        for column in self._columns.values():
            if self._folder:
                column.file.close()

    def in_memory(self, skipped: int) -> Table:
        columns = {
            name: _stored(_in_memory(column.file, column.dtype), **column.layout())
            for name, column in self._columns.items()
        }
        return Table(columns, np.array(self._ids), skipped)

    def save(self, skipped: int) -> None:
        assert self._folder
        self.close()
        for number, column in enumerate(self._columns.values()):
            np.savez(self._folder / f"{number}.npz", **column.layout())
        np.savez(self._folder / "rows.npz", ids=np.array(self._ids), skipped=skipped)
        dtypes = {name: column.dtype for name, column in self._columns.items()}
        (self._folder / "table.json").write_text(_description(self._folder, dtypes, skipped))
        for path in self._folder.iterdir():
            with open(path, "rb+") as file:
                os.fsync(file.fileno())


class _ColumnWriter:
    """Collects one key's arrays. Text is kept as its bytes, with the length of each string."""

    def __init__(self, path: Path | None, dtype: np.dtype) -> None:
        self.file: Any = open(path, "wb") if path else io.BytesIO()  # noqa: SIM115  (see `close`)
        self.dtype = _stored_dtype(dtype)
        self._lengths: list[int] | None = [] if dtype.kind == "O" else None
        self._shapes: list[tuple[int, ...]] = []

    def add(self, array: np.ndarray) -> int:
        self._shapes.append(array.shape)
        if self._lengths is None:
            return int(self.file.write(array.tobytes()))
        self._lengths += map(len, array.flat)
        return int(self.file.write(b"".join(array.flat)))

    def layout(self) -> dict[str, Any]:
        shapes = np.array(self._shapes, "int64")
        text = {} if self._lengths is None else {"lengths": np.array(self._lengths, "int64")}
        return {"shapes": shapes, **text}


def load(folder: Path, expected: Mapping[str, np.dtype]) -> Table:
    """Opens a saved table of these keys. Raises OSError or ValueError if it has been changed."""
    dtypes = {name: _stored_dtype(expected[name]) for name in sorted(expected)}
    with np.load(folder / "rows.npz") as rows:
        ids, skipped = rows["ids"], int(rows["skipped"])
    description = folder / "table.json"
    finished = description.stat()  # it is written last
    if description.read_text() != _description(folder, dtypes, skipped) or any(
        status.st_mtime_ns > finished.st_mtime_ns or status.st_ctime_ns > finished.st_ctime_ns
        for status in map(Path.stat, _parts(folder, len(dtypes)))
    ):
        raise ValueError(f"{folder} has been changed.")
    columns = {}
    for number, (name, dtype) in enumerate(dtypes.items()):
        with np.load(folder / f"{number}.npz") as layout:
            columns[name] = _stored(_mapped(folder / f"{number}.values", dtype), **layout)
    return Table(columns, ids, skipped)


def _stored_dtype(dtype: np.dtype) -> str:
    return "uint8" if dtype.kind == "O" else dtype.name


def _parts(folder: Path, keys: int) -> list[Path]:
    names = [f"{number}.{kind}" for number in range(keys) for kind in ("values", "npz")]
    return [folder / name for name in (*names, "rows.npz")]


def _description(folder: Path, dtypes: Mapping[str, str], skipped: int) -> str:
    sizes = {path.name: path.stat().st_size for path in _parts(folder, len(dtypes))}
    return json.dumps({"dtypes": dtypes, "sizes": sizes, "skipped": skipped})


def _stored(values: np.ndarray, shapes: np.ndarray, lengths: np.ndarray | None = None) -> Stored:
    if lengths is not None:
        joined, ends = values.tobytes(), np.cumsum(lengths).tolist()
        texts = [joined[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        values = np.array(texts, object)
    return Stored(values, shapes)


def _mapped(path: Path, dtype: Any) -> np.ndarray:
    return np.memmap(path, dtype, "r") if os.path.getsize(path) else np.zeros(0, dtype)


def _in_memory(file: io.BytesIO, dtype: str) -> np.ndarray:
    """Returns the file's own memory, aligned for TensorFlow. A copy would need the room twice."""
    size = file.tell()
    file.write(bytes(ALIGNMENT))
    memory = np.frombuffer(file.getbuffer(), "uint8")
    shift = -memory.ctypes.data % ALIGNMENT
    ctypes.memmove(memory.ctypes.data + shift, memory.ctypes.data, size)
    return memory[shift : shift + size].view(dtype)
