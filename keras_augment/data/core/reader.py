"""Joins the two halves of a source: an index that finds its records, and their format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from keras_augment.data.core.fields import Format, Record
from keras_augment.data.core.index import Index
from keras_augment.data.core.problems import Problem, Unreadable

T = TypeVar("T")


@dataclass(frozen=True)
class Identity:
    """Holds all that decides a source's records. A disk cache is reused while this is equal."""

    location: Any  # what the user pointed at
    settings: Any  # whatever else shapes the records, with a `repr` that shows all of it
    further_files: Sequence[str] = ()  # that are read besides the index's own `files`
    searched: Sequence[str] = ()  # folders in which every subfolder counts as data


@dataclass(frozen=True, eq=False)
class Reader:
    """Holds everything that datasets, caches and the writer need to read one source."""

    index: Index
    format: Format
    identity: Identity
    is_cache: bool = False  # whether all is decoded already, so that reading cannot fail
    whole: "Reader | None" = None  # of which this one picks some records

    def without_pixels(self) -> "Reader":
        """Returns a reader for labels, names and side columns, which may pass over the images."""
        return replace(self, index=self.index.without_pixels())

    def attempt(self, id_: int, data: Any, work: Callable[[Record], T]) -> T | Problem:
        """Returns what `work` makes of one record, or else what is wrong with it."""
        place = self.index.place(id_)
        if isinstance(data, Unreadable):
            return Problem(*place, data.cause)
        try:
            return work(Record(self.format, data, place))
        except ValueError as error:
            return Problem(*place, str(error))
