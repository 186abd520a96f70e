"""Finds which of a source's records a name means, or the row of a pandas Series."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.data.core.index import Index
from keras_augment.data.files.paths import IMAGE_SUFFIX, as_written

NAME = str | bytes | os.PathLike


@dataclass(frozen=True)
class Rows:
    """Says where the records stood in the list or the frame that a source was made from."""

    places: np.ndarray  # by each record's id
    count: int  # of the rows, some of which may have been left out
    index: Any = None  # the frame's, if there was one
    owners: np.ndarray | None = None  # each row's id or -1, where a record has a row for each box


@dataclass(frozen=True)
class Matcher:
    """Matches names and Series with the records of one source."""

    ids: np.ndarray
    names: Sequence[str]  # empty if the records have none
    index: Index
    rows: Rows | None
    lengths: Collection[int]  # of this source and of those that it was made from

    def places_of(self, given: Iterable[Any]) -> np.ndarray:
        """Returns the place of the record that each name means."""
        names = list(map(os.fsdecode, given))
        found = self._meant_by(names)
        if unknown := [name for name in names if not found[name]]:
            raise ValueError(
                f"{len(unknown)} of the {len(names)} names, such as {unknown[0]!r}, are not those "
                f"of readable records of this source. source.names has {self.names[:3]} and so on."
            )
        for name in names:
            self._require_one(name, found[name])
        return np.array([found[name][0] for name in names], "int64")

    def _require_one(self, name: str, places: list[int]) -> None:
        by_id = {int(self.ids[place]): self.names[place] for place in places}
        if len(by_id) > 1:
            raise ValueError(
                f"{name!r} could be any of {len(by_id)} records, such as {[*by_id.values()][:2]}. "
                "Use the names in source.names, or where those are alike, go by position."
            )

    def _meant_by(self, names: Iterable[str]) -> dict[str, list[int]]:
        """Returns the places of the records that have each name, or else whose paths end in it."""
        exact = defaultdict(list)
        for place, name in enumerate(self.names):
            exact[name].append(place)
        found = {name: exact.get(name, []) for name in names}
        forms = {
            name: (_plain(name), _plain(os.path.abspath(os.path.expanduser(name))))
            for name, places in found.items()
            if not places
        }
        by_ending: dict[str, list[int]] = {form: [] for pair in forms.values() for form in pair}
        for place, name in enumerate(self.names) if forms else ():
            file, number = self.index.place(int(self.ids[place]))
            paths = [name, os.path.abspath(file)] if number is None else [name]
            for ending in by_ending.keys() & {end for path in paths for end in _endings(path)}:
                by_ending[ending].append(place)
        return found | {name: by_ending[a] or by_ending[b] for name, (a, b) in forms.items()}

    def rows_of(self, argument: str, series: Any, *, trusts_order: bool) -> np.ndarray:
        """Returns each record's row in a Series, as its index says. It raises if that is in doubt.

        With `trusts_order`, an index that says nothing stands for the order of the records, even
        if that is not an order that the user gave.
        """
        index, rows = series.index, self.rows
        if rows and rows.owners is not None:
            if index.equals(rows.index):
                return self._of_objects(argument, series.to_numpy(), rows)
            rows = None
        if rows and rows.index is not None:
            found = self._by_frame(argument, index, rows)
            if found is not None:
                return found
        if len(index) and all(isinstance(entry, NAME) for entry in index):
            found = self._by_names(argument, list(map(os.fsdecode, index)))
            if found is not None:
                return found
        if not index.is_monotonic_increasing:
            raise _doubt(argument, "its rows were reordered")
        if rows and rows.index is None and len(index) == rows.count:
            places = rows.places[self.ids]
            if len(places) != rows.count or (places == np.arange(rows.count)).all():
                return places
            raise _doubt(argument, "the records were reordered")
        if len(index) != len(self.ids):
            raise _doubt(argument, f"it has {len(index)} rows for {len(self.ids)} records")
        if rows is None and not trusts_order:
            raise _doubt(argument, "the source was not made from a frame or a list")
        if rows and rows.index is not None and not is_plain_count(index):
            raise _doubt(argument, "its index is not that of the records' rows")
        if rows and not trusts_order and (np.diff(rows.places[self.ids]) < 0).any():
            raise _doubt(argument, "the records were reordered")
        return np.arange(len(index))

    def _of_objects(self, argument: str, values: np.ndarray, rows: Rows) -> np.ndarray:
        """All the rows of an image must agree."""
        assert rows.owners is not None
        own = np.flatnonzero(np.isin(rows.owners, self.ids))
        firsts = values[rows.places[rows.owners[own]]]
        for row in own[(values[own] != firsts) & (firsts == firsts)][:1]:  # NaN is refused later
            name = self.names[self.ids.tolist().index(rows.owners[row])]
            raise ValueError(
                f"The rows of {name!r} differ in `{argument}`, which takes one value per image."
            )
        return np.asarray(rows.places[self.ids])

    def _by_frame(self, argument: str, index: Any, rows: Rows) -> np.ndarray | None:
        """Matches a column of the source's frame, of a slice of it, or of a larger frame."""
        places = rows.places[self.ids]
        if index.equals(rows.index):
            # A new Series in the order of `names` would have this index too.
            if is_plain_count(index) and len(places) == rows.count and (np.diff(places) < 0).any():
                raise _doubt(argument, "the records were reordered")
            return places
        if index.equals(own := rows.index[places]):
            return np.arange(len(places))
        if not own.isin(index).all():
            return None
        if not (index.is_unique and rows.index.is_unique):
            raise _doubt(argument, "the frame's index has the same value for several rows")
        # After `reset_index`, a slice's rows have numbers that belong to other rows of the frame.
        if is_plain_count(index) and len(index) in {rows.count, *self.lengths}:
            raise _doubt(argument, "its index may have been reset")
        if is_plain_count(rows.index) and not index.isin(rows.index).all():
            raise _doubt(argument, "it is from a larger frame, whose index may have been reset")
        return np.asarray(index.get_indexer(own))

    def _by_names(self, argument: str, names: list[str]) -> np.ndarray | None:
        """Matches an index of names, which may name further images too."""
        if names == list(self.names):
            return np.arange(len(names))
        found = self._meant_by(names)
        if not any(found.values()):
            return None
        if len(names) == len(self.ids):
            places = {name: set(own) for name, own in found.items()}
            if all(row in places[name] for row, name in enumerate(names)):
                return np.arange(len(names))
        rows = np.full(len(self.ids), -1)
        for row, name in enumerate(names):
            self._require_one(name, found[name])
            if (rows[found[name]] >= 0).any():
                raise _doubt(argument, f"several of its rows name {name!r}")
            rows[found[name]] = row
        if (rows < 0).any():
            raise _doubt(argument, f"it has no row for {self.names[int(rows.argmin())]!r}")
        return rows


def is_plain_count(index: Any) -> bool:
    """Returns whether a pandas index is 0, 1, 2 and so on, as that of any new frame is."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def _doubt(argument: str, cause: str) -> ValueError:
    return ValueError(
        f"The Series in `{argument}` cannot be matched with the records, since {cause}. Take it "
        "from the very frame that the source was made from, or index it by the images' names. If "
        "it is in the order of source.names, pass it with .to_numpy()."
    )


def _plain(path: str) -> str:
    return as_written(path).replace("\\", "/").removeprefix("./")


def _endings(path: str) -> Iterator[str]:
    """Yields a path with fewer and fewer of its folders, each with and without its extension."""
    path = _plain(path)
    stem, suffix = os.path.splitext(path)
    for form in (path, stem) if IMAGE_SUFFIX.fullmatch(suffix) else (path,):
        parts = form.split("/")
        yield from ("/".join(parts[start:]) for start in range(len(parts)))
