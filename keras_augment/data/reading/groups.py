"""Finds the records that a split must keep together: those of a group, and copies of one image."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from keras_augment.arguments import describe, is_sequence, refuse
from keras_augment.data.core.arrays import as_array
from keras_augment.data.core.columns import is_gap
from keras_augment.data.core.problems import Damaged, Problem
from keras_augment.data.core.reader import Reader
from keras_augment.data.reading import survey
from keras_augment.data.reading.matching import Matcher

_ALLOWED = "a column, a list with a value for each record, or the key of a feature"


def numbered(values: Iterable[Hashable]) -> tuple[np.ndarray, list[Any]]:
    """Returns a number for each value, and the distinct values in the order of their numbers."""
    numbers: dict[Hashable, int] = {}
    found = [numbers.setdefault(value, len(numbers)) for value in values]
    return np.array(found, "int64"), list(numbers)


def of(groups: Any, reader: Reader, matcher: Matcher) -> np.ndarray:
    """Returns the number of each record's group, from the user's `groups`."""
    values = _values(groups, reader, matcher)
    try:
        numbers, distinct = numbered(values)
    except TypeError:
        raise refuse("groups", groups, f"{_ALLOWED}, each a number or text") from None
    if gaps := [number for number, value in enumerate(distinct) if _is_missing(value)]:
        places = np.flatnonzero(np.isin(numbers, gaps))
        record = repr(matcher.names[places[0]]) if matcher.names else f"number {places[0]}"
        raise ValueError(
            f"`groups` has no value for {len(places)} record(s), such as {record}. Leave those "
            "out, or give each a group of its own, as with frame.patient.fillna(frame.path)."
        )
    spellings: dict[str, Any] = {}
    for value in distinct if len(set(map(type, distinct))) > 1 else ():
        if (first := spellings.setdefault(str(value), value)) is not value:
            raise ValueError(
                f"`groups` has both {describe(first)} and {describe(value)}, which may be one "
                "group. Give them all one type, as with .astype(str)."
            )
    return numbers


def titled(title: tuple[Any, ...], groups: Any) -> tuple[Any, ...] | None:
    """Adds the groups' name to a split's title, which tells its caches from those of other splits.

    Groups without a name give no title. The caches then go by which records they hold.
    """
    name = getattr(groups, "name", groups)
    return (*title, name) if groups is None or isinstance(name, str) else None


def _is_missing(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_missing, value))
    return is_gap(value) or (isinstance(value, str | bytes) and not value.strip())


def _values(groups: Any, reader: Reader, matcher: Matcher) -> list[Any]:
    if isinstance(groups, str):
        return _of_feature(groups, reader, matcher.ids)
    if hasattr(groups, "columns"):
        raise refuse("groups", groups, f"{_ALLOWED}, and not a frame")
    if hasattr(groups, "iloc"):
        return list(groups.iloc[matcher.rows_of("groups", groups, trusts_order=False)].tolist())
    values = as_array(groups) if hasattr(groups, "shape") else groups
    if not is_sequence(values) or getattr(values, "ndim", 1) != 1:
        raise refuse("groups", groups, _ALLOWED)
    if len(values) != len(matcher.ids):
        raise ValueError(
            f"`groups` has {len(values)} values, but the source has {len(matcher.ids)} readable "
            "records. Pass one for each of source.names. For a part of a source, or one that has "
            "left images out, it is easier to pass the frame's column, or a feature's key."
        )
    return list(values.tolist() if isinstance(values, np.ndarray) else values)


def _of_feature(key: str, reader: Reader, ids: np.ndarray) -> list[Any]:
    usable = [name for name, field in reader.format.fields.items() if field.shape in ((), (1,))]
    if key not in usable:
        allowed = f"{_ALLOWED} with one value for each record, among {sorted(usable)}"
        raise refuse("groups", key, allowed)
    read = survey.outcomes(
        reader.without_pixels(), lambda r: as_array(r[key]).item(), "Reading groups", strict=False
    )
    found = dict(read)
    values = [found[id_] for id_ in ids.tolist()]
    if problems := [value for value in values if isinstance(value, Problem)]:
        raise Damaged(problems[:1])
    return values


def joined(groups: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Numbers the records anew from 0, so that groups with a copy of the same image are one."""
    _, firsts = np.unique(images, return_index=True)
    others = groups[firsts[images]]
    is_link = groups != others
    leaders = list(range(groups.max() + 1))

    def leader(group: int) -> int:
        while leaders[group] != group:
            leaders[group] = leaders[leaders[group]]  # which keeps the chains short
            group = leaders[group]
        return group

    for one, other in zip(groups[is_link].tolist(), others[is_link].tolist(), strict=True):
        leaders[leader(one)] = leader(other)
    units = np.array(list(map(leader, range(len(leaders)))))[groups]
    return np.unique(units, return_inverse=True)[1]
