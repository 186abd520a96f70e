"""Notices records that are sorted by class, which a shuffle buffer cannot mix."""

import itertools
from collections.abc import Iterable
from typing import Any

from keras_augment.data.order import FILES_AT_ONCE, default_buffer
from keras_augment.data.paths import located
from keras_augment.data.tfrecord import framing
from keras_augment.data.tfrecord.catalog import Catalog
from keras_augment.data.tfrecord.sample import Example, Sample

_LEAST_RUN = 4  # records in a row with one label, below which it could be chance


class LabelRuns:
    """Counts the runs of equal labels while a set is written, to tell if it is sorted."""

    def __init__(self) -> None:
        self._classes: set[Any] = set()
        self._last, self._runs, self._records, self._bytes = None, 0, 0, 0

    def add(self, label: Any, record_bytes: int) -> None:
        self._records, self._bytes = self._records + 1, self._bytes + record_bytes
        if (
            label is not None
            and label.ndim == 0
            and label.dtype.kind != "f"
            and label.item() != self._last
        ):
            self._last, self._runs = label.item(), self._runs + 1
            self._classes.add(self._last)

    def too_long_to_shuffle(self) -> bool:
        grouped = 1 < self._runs <= min(2 * len(self._classes), self._records / _LEAST_RUN)
        return grouped and self._records > default_buffer(self._bytes // self._records)


def seems_sorted(catalog: Catalog, sample: Sample, key: str) -> bool:
    """Returns whether each sampled stretch has one label, and shuffling would not mix them."""

    def only_label(examples: Iterable[Example | None]) -> Any:
        labels = [tuple(example.values.get(key, ())) for example in examples if example]
        return labels[0] if len(labels) >= _LEAST_RUN and len(set(labels)) == 1 else None

    by_file = itertools.groupby(zip(sample.places, sample.examples, strict=True), lambda p: p[0][0])
    firsts = {file: only_label(example for _, example in pairs) for file, pairs in by_file}
    if None in firsts.values():
        return False
    if len(catalog.files) > FILES_AT_ONCE and len(set(firsts.values())) > 1:
        return True
    # Files that are read side by side may each hold one class. So see how the first one ends.
    file = next(iter(firsts))
    if framing.compression_of(file):
        return False
    start = max(located(file).stat().st_size - 4 * _LEAST_RUN * sample.mean_bytes, 0)
    items = framing.read(file, catalog.max_record_bytes, start=start)
    last = only_label(Example.parse(i.data or b"") for i in items if isinstance(i, framing.Record))
    return last not in (None, firsts[file])
