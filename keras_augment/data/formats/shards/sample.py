"""Holds some rows from across a set of shards, and tells from them what each column holds."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs.cells import Cell, Parser, Row
from keras_augment.data.core.fields import Shape
from keras_augment.data.core.index import FILE
from keras_augment.data.core.problems import Problem, Unreadable
from keras_augment.data.formats.shards.index import Shards, from_across

KeyPath = tuple[str, ...]  # a column, and then the names that lead into its structs

_ROWS, _BYTES = 64, 2**25
_LEAST_ALIKE = 8  # lists of integers that have one length, from which that counts as fixed


class Sample:
    """Holds the first rows at a few places. `parser_for` says how a column's bytes are parsed."""

    def __init__(
        self,
        shards: Shards,
        parser_for: Callable[[str], Parser | None],
        defaults: Mapping[str, Any],
    ) -> None:
        self.rows: dict[int, Row] = {}  # by id
        self.problems: list[Problem] = []
        self._shards, self._parser_for, self._defaults = shards, parser_for, defaults
        starts = shards.starts()
        chosen = from_across(starts)
        for start in itertools.chain(chosen, starts):
            if start in chosen or not self.rows:
                self._read(*start, _BYTES // len(chosen))
        self.problems = list(dict.fromkeys(self.problems))  # since stretches may overlap

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows.values() for name in row))

    def look_for(self, path: KeyPath) -> None:
        """If no row here has a value there, adds the first of the set's rows that has one."""
        if not any(map(has_content, self.values(path))):
            found = self._shards.values(self.cell(path, "string", ()))
            for file, number, _ in itertools.islice((v for v in found if has_content(v[2])), 1):
                self._read(file, number, 0)

    def _read(self, file: int, first: int, most_bytes: int) -> None:
        shards = self._shards
        path, taken = shards.files[file].path, 0
        try:
            for number, row in enumerate(shards.rows(file, first, pixels=True), first):
                if isinstance(row, Unreadable):
                    self.problems.append(Problem(path, number, row.cause))
                else:
                    self.rows[file * FILE + number] = row
                taken += max(_bytes_in(row), _BYTES // _ROWS)
                if taken >= most_bytes:
                    break
        except ValueError as error:
            self.problems.append(Problem(path, None, str(error)))

    def path(self, key: str) -> KeyPath | None:
        """Returns where a key such as "objects.bbox" leads, or None if no row has a value there."""
        for column in sorted(self.columns, key=len, reverse=True):
            if key == column:
                return (column,)
            if key.startswith((f"{column}.", f"{column}/")):
                path = (column, *key[len(column) + 1 :].replace("/", ".").split("."))
                if path[-1] in self.names_in(path[:-1]):
                    return path
        return None

    def required(self, argument: str, key: Any) -> KeyPath:
        if path := isinstance(key, str) and self.path(key):
            return path
        if isinstance(key, str) and key in self._defaults:  # so only some records have it
            return (key,) if not self.path(key.partition(".")[0]) else tuple(key.split("."))
        inner = [f"{column}.{name}" for column in self.columns for name in self.names_in((column,))]
        raise ValueError(
            f"{option(argument)} names {key!r}, which the first records lack. They have "
            f"{[*self.columns, *inner][:60]}."
        )

    def names_in(self, path: KeyPath) -> list[str]:
        """Lists the keys of the structs there, or of those in the lists there."""
        items = (i for v in self.values(path) for i in (v if isinstance(v, list) else [v]))
        return list(dict.fromkeys(name for i in items if isinstance(i, dict) for name in i))

    def values(self, path: KeyPath) -> Iterator[Any]:
        """Yields the value of each row that has one."""
        cell = self.cell(path, "string", ())
        for row in self.rows.values():
            with contextlib.suppress(ValueError):  # which shows when the row is read
                if (value := cell.value_in(row)) is not None:
                    yield value

    def cell(self, path: KeyPath, dtype: str, shape: Shape, default: Any = None) -> Cell:
        parser = self._parser_for(path[0])
        return Cell(path=path, parser=parser, dtype=dtype, shape=shape, default=default)

    def inferred(self, path: KeyPath, default: Any = None, *, varies: bool = False) -> Cell:
        """Returns a cell with the dtype and the shape of the values. Structs become JSON text."""
        values = [*self.values(path), *([] if default is None else [default])]
        if all(isinstance(value, str | bytes | dict) for value in values):
            return self.cell(path, "string", (), default)
        items = [item for value in values if isinstance(value, list) for item in value]
        if items and all(isinstance(item, str | bytes) for item in items):
            return self.cell(path, "string", (None,), default)
        arrays = []
        for value in values:
            with contextlib.suppress(ValueError):  # for a ragged one, which shows when it is read
                arrays.append(np.asarray(value))
        filled = [array for array in arrays if array.size] or arrays
        if not filled or any(array.dtype.kind not in "biuf" for array in filled):
            if all(not isinstance(value, list) for value in values):
                return self.cell(path, "string", (), default)  # such as dates
            raise ValueError(
                f"{'.'.join(path)!r} holds neither numbers nor text in lists of one shape. Name "
                "one of its parts, as in 'column.part', or leave it out."
            )
        kinds = {array.dtype.kind for array in filled}
        dtype = "float32" if "f" in kinds else "bool" if kinds == {"b"} else "int64"
        if all(isinstance(value, np.ndarray) for value in values) and len(kinds) == 1:
            dtype = np.result_type(*filled).name.replace("float64", "float32")
        rank = filled[0].ndim
        sides = zip(*(array.shape for array in filled if array.ndim == rank), strict=True)
        shape = [each[0] if len(set(each)) == 1 else None for each in sides]
        is_doubtful = dtype == "int64" and (len(filled) < _LEAST_ALIKE or shape == [1])
        if shape and (varies or is_doubtful or len(filled) < len(arrays)):
            shape[0] = None
        return self.cell(path, dtype, tuple(shape), default)


def has_content(value: Any) -> bool:
    """False for nothing, for lists and structs of nothing, and for the label -1."""
    if isinstance(value, list | dict):
        return any(map(has_content, value.values() if isinstance(value, dict) else value))
    return value is not None and not (isinstance(value, int) and value == -1)


def _bytes_in(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_bytes_in, value.values()))
    return len(value) if isinstance(value, bytes | str) else 0
