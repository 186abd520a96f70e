"""Notices records that are sorted by class, and locates them so that they can be mixed."""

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
_LEAST_SHARE = 0.9  # of the records that lie in such runs
_STRETCH = 16  # records


def seems_sorted(catalog: Catalog, sample: Sample, key: str) -> bool:
    """Returns whether nearly all records lie in runs of one label, and two labels have such runs.

    That is judged from the start of each sampled file. If those show only one label, it is judged
    from the middle and the end of the first file too.
    """

    def labels_in_runs(*stretches: Iterable[Example | None]) -> set[Any]:
        found, count, astray = set(), 0, 0
        for stretch in stretches:
            labels = (tuple(example.values.get(key, ())) for example in stretch if example)
            runs = [(label, len(list(run))) for label, run in itertools.groupby(labels)]
            found |= {label for label, length in runs if length >= _LEAST_RUN}
            count += sum(length for _, length in runs)
            astray += sum(n for _, n in runs[1:-1] if n < _LEAST_RUN)  # the outer ones are cut
        return found if astray <= (1 - _LEAST_SHARE) * count else set()

    by_file = itertools.groupby(zip(sample.places, sample.examples, strict=True), lambda p: p[0][0])
    found = labels_in_runs(*([example for _, example in pairs] for _, pairs in by_file))
    if len(found) != 1:
        return bool(found)
    file = sample.places[0][0]
    size = 0 if framing.compression_of(file) else located(file).stat().st_size
    for start in {size // 2, max(size - _STRETCH * sample.mean_bytes, 0)}:
        items = framing.read(file, catalog.max_record_bytes, start=start)
        records = (Example.parse(i.data or b"") for i in items if isinstance(i, framing.Record))
        # A compressed file has to be read through, so there every stretch of it is looked at.
        while stretch := list(itertools.islice(records, _STRETCH)):
            found |= labels_in_runs(stretch)
            if size or len(found) > 1:
                break
    return len(found) > 1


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
