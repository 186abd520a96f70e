"""Decodes objects' masks to the compact form in which a pipeline moves them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_augment.data.codecs import runs
from keras_augment.data.codecs.outlines import Outlines
from keras_augment.data.core.fields import RUNS, Field, Images, Record, Shape
from keras_augment.data.core.index import Size
from keras_augment.native import kernel
from keras_augment.native import regions as natively
from keras_augment.targets.boxes import BOX_LABELS


@dataclass(frozen=True, eq=False, kw_only=True)
class RegionMap(Images):
    """Gives the number of each pixel's region. `targets/regions.py` says what that is."""

    dtype: str = "float32"
    shape: Shape = (None, None, 1)
    on_request: bool = True
    is_derived = True

    def decode(self, record: Record) -> np.ndarray:
        region_map: np.ndarray = record.of(_REGIONS)[0]
        return region_map


@dataclass(frozen=True, eq=False, kw_only=True)
class Members(Field):
    """Lists the regions that each object covers."""

    dtype: str = "int32"
    shape: Shape = (None, None)
    on_request: bool = True
    is_derived = True

    def decode(self, record: Record) -> np.ndarray:
        members: np.ndarray = record.of(_REGIONS)[1]
        return members


class _Regions(Field):
    """Works out both of those at once."""

    def decode(self, record: Record) -> tuple[np.ndarray, np.ndarray]:
        if not kernel.is_on():
            return _found(checked_runs(record).tolist(), record.size)
        stored = record.format[RUNS]
        if isinstance(stored, Outlines) and record.data not in stored.files:
            strings, polygons = stored.others.decode(record), stored.polygons.decode(record)
        else:
            strings, polygons = checked_runs(record), np.zeros(0)
        try:
            return natively.found(strings.tolist(), polygons, record.size)
        except ValueError:
            _found(strings.tolist(), record.size)  # whose error says more
            raise


_REGIONS = _Regions(dtype="float32", shape=())


def checked_runs(record: Record) -> np.ndarray:
    strings: np.ndarray = record[RUNS]
    if len(strings) != len(record[BOX_LABELS]):
        raise ValueError("its instance masks and its boxes differ in number.")
    return strings


def _found(strings: Sequence[bytes], size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Each object splits the regions that it touches, and covers their new parts."""
    columns = np.zeros(size[0] * size[1], "int64")
    owners: list[tuple[int, ...]] = [()]  # the objects that cover each region
    for slot, counts in enumerate(strings):
        places = runs.marked(counts, size)
        touched, which = np.unique(columns[places], return_inverse=True)
        columns[places] = len(owners) + which
        owners += [(*owners[region], slot) for region in touched.tolist()]
    # Regions that later objects have covered whole are gone, so the others are numbered anew.
    is_left = np.bincount(columns, minlength=len(owners)) > 0
    is_left[0], lists = True, defaultdict(list)
    for number, region in enumerate(np.flatnonzero(is_left).tolist()):
        for slot in owners[region]:
            lists[slot].append(number)
    members = np.zeros((len(strings), max(map(len, lists.values()), default=1)), "int32")
    for slot, own in lists.items():
        members[slot, : len(own)] = own
    numbers = (np.cumsum(is_left) - 1).astype("float32")
    return numbers[columns.reshape(size[::-1]).T, None], members
