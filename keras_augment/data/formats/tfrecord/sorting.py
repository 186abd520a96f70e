"""Notices records that are sorted by class, and locates them so that they can be mixed."""

import collections
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_augment.data.core.index import FILE
from keras_augment.data.files.paths import is_remote, located
from keras_augment.data.formats.tfrecord import framing
from keras_augment.data.formats.tfrecord.catalog import Catalog
from keras_augment.data.formats.tfrecord.sample import Example, Sample

_LEAST_RUN = 4  # records in a row with one label, below which it could be chance
_LAST_RECORDS = 16


def seems_sorted(catalog: Catalog, sample: Sample, key: str) -> bool:
    """Returns whether two labels come in runs, and none comes back after its run has ended.

    That is judged from the start of each sampled file, and from the end of the first one.
    """
    in_runs: set[Any] = set()

    def follows_the_rule(examples: Iterable[Example | None]) -> bool:
        labels = (tuple(example.values.get(key, ())) for example in examples if example)
        runs = [(label, len(list(run))) for label, run in itertools.groupby(labels)]
        in_runs.update(label for label, length in runs if length >= _LEAST_RUN)
        return len(dict(runs)) == len(runs)

    by_file = itertools.groupby(zip(sample.places, sample.examples, strict=True), lambda p: p[0][0])
    if not all(follows_the_rule(example for _, example in pairs) for _, pairs in by_file):
        return False
    if len(in_runs) != 1:
        return bool(in_runs)
    file, start = sample.places[0][0], 0
    if not framing.compression_of(file):
        start = max(located(file).stat().st_size - _LAST_RECORDS * sample.mean_bytes, 0)
    items = framing.read(file, catalog.max_record_bytes, start=start)
    last = collections.deque((i for i in items if isinstance(i, framing.Record)), _LAST_RECORDS)
    return follows_the_rule(Example.parse(each.data or b"") for each in last) and len(in_runs) > 1


def offsets(catalog: Catalog, ids: np.ndarray) -> np.ndarray | None:
    """Returns the byte at which each record starts, or None where seeking it would be slow."""
    if any(catalog.compressions) or any(map(is_remote, catalog.files)):
        return None
    found = {
        file * FILE + item.index: item.offset
        for file in np.unique(ids // FILE).tolist()
        for item in framing.read(catalog.files[file], catalog.max_record_bytes, with_data=False)
        if isinstance(item, framing.Record)
    }
    # A record that is not found is sought past the end of its file, and so is reported as damage.
    return np.array([found.get(id_, 2**62) for id_ in ids.tolist()], "int64")
