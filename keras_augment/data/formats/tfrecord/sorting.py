"""Notices records that are sorted by class, and locates them so that they can be mixed."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from keras_augment.data.core.index import FILE
from keras_augment.data.files.paths import is_remote, located
from keras_augment.data.formats import sorting
from keras_augment.data.formats.tfrecord import framing
from keras_augment.data.formats.tfrecord.catalog import Catalog
from keras_augment.data.formats.tfrecord.sample import Example, Sample


def seems_sorted(catalog: Catalog, sample: Sample, key: str) -> bool:
    """Judges from the start of each sampled file, and then the middle and the end of the first."""

    def labels(examples: Iterable[Example | None]) -> sorting.Labels:
        return (tuple(example.values.get(key, ())) for example in examples if example)

    def further() -> Iterator[sorting.Labels]:
        file = sample.places[0][0]
        size = 0 if framing.compression_of(file) else located(file).stat().st_size
        for start in {size // 2, max(size - sorting.STRETCH * sample.mean_bytes, 0)}:
            items = framing.read(file, catalog.max_record_bytes, start=start)
            records = (Example.parse(i.data or b"") for i in items if isinstance(i, framing.Record))
            # A compressed file has to be read through, so there every stretch of it is looked at.
            yield labels(itertools.islice(records, sorting.STRETCH if size else None))

    by_file = itertools.groupby(zip(sample.places, sample.examples, strict=True), lambda p: p[0][0])
    return sorting.is_sorted((labels(e for _, e in pairs) for _, pairs in by_file), further())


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
