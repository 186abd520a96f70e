"""Takes each record's sample weight from one of its features."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_augment.arguments import refuse
from keras_augment.data.core.fields import NAMES, Field, Record, Shape
from keras_augment.data.core.index import StreamedIndex
from keras_augment.data.core.problems import Damaged, Problem
from keras_augment.data.core.reader import Reader
from keras_augment.data.reading import survey
from keras_augment.targets.blended import WEIGHTS

_CHECKED_BYTES = 2**28  # of stored records, whose weights are read before a dataset starts
_LARGEST = float(np.finfo("float32").max)


@dataclass(frozen=True, eq=False, kw_only=True)
class Weight(Field):
    """Gives a feature's one number as float32, if that can be a sample weight."""

    key: str
    feature: Field
    dtype: str = "float32"
    shape: Shape = ()
    is_derived = True

    def decode(self, record: Record) -> Any:
        value = record.of(self.feature).item()
        if cause := self.fault_in(value):
            raise ValueError(cause)
        return np.float32(value)

    def fault_in(self, value: float) -> str | None:
        if 0 <= value <= _LARGEST:
            return None
        return (
            f"its sample weight {self.key!r} is {value:g}, but a weight must be finite and at "
            "least 0. To leave a record out, use source.subset."
        )


def weighted(reader: Reader, key: Any, *, skips: bool) -> Reader:
    """Returns a reader whose records have the feature `key` as their weight too."""
    fields = reader.format.fields
    usable = [
        name
        for name, field in fields.items()
        if field.dtype != "string" and field.shape in ((), (1,)) and name != NAMES
    ]
    if not isinstance(key, str) or key not in usable:
        allowed = (
            f"the key of a feature with one number for each record, among {sorted(usable)}. Add "
            'one when you open the source, as with features={"w": frame.w}'
        )
        raise refuse("sample_weight", key, allowed)
    weight = Weight(key=key, feature=fields[key])
    _check(reader, weight, skips=skips)
    return replace(reader, format=replace(reader.format, fields=fields | {WEIGHTS: weight}))


def _check(reader: Reader, weight: Weight, *, skips: bool) -> None:
    """Raises for a bad weight now. Of a long stream, the later ones fail when they are read.

    Where damage is skipped, those would pass for it, so all are checked.
    """
    index, most = reader.index, None
    if isinstance(index, StreamedIndex) and not skips:
        most = _CHECKED_BYTES // max(index.record_bytes, 1) + 1
    found = survey.results(
        reader.without_pixels(), lambda record: record[weight.key].item(), "Reading weights"
    )
    for id_, value in itertools.islice(found, most):
        if cause := weight.fault_in(value):
            raise Damaged([Problem(*index.place(id_), cause)])
