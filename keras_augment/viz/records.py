"""Takes single records from whatever a user wants to look at."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_augment import arguments
from keras_augment.data.core.arrays import as_array
from keras_augment.data.formats import renumbering
from keras_augment.data.reading import facts
from keras_augment.data.source import Source
from keras_augment.viz.reduction import LARGE
from keras_augment.viz.scenes import Director, Record


class Records:
    """A source, a batch, or a dataset of batches or of single images."""

    def __init__(self, data: Any, class_names: Sequence[str] | None) -> None:
        self._data = data
        self.from_source = isinstance(data, Source)
        self.class_names = arguments.names("class_names", class_names)
        own = data.class_names if self.from_source else None
        if own and (not self.class_names or renumbering.table_for(self.class_names, own)):
            self.class_names = own  # since the labels keep their numbers, and so their names

    def director(self, pipeline: Any) -> Director:
        """A source tells a pipeline that mixes labels how many classes it has, as in a dataset."""

        def count_classes() -> int | None:
            known = facts.facts_of(self._data._reader, counts=True) if self.from_source else {}
            return known.get("num_classes")

        return Director(pipeline, from_source=self.from_source, count_classes=count_classes)

    def some(self, count: int, seed: int) -> Sequence[Record]:
        """From across a source, or the first of a batch. Large images are read when asked for."""
        if self.from_source and self._data._reader.index.sizes.mean_pixels > LARGE:
            return _Lazy(self._peeking(seed), range(min(count, self._data.num_records)))
        if self.from_source:
            return list(self._data._peek(count, seed=seed))
        return _at_least_one(list(itertools.islice(self._each(), count)))

    def browsable(self, limit: int) -> Sequence[Record]:
        """A whole source, read when asked for, or the first `limit` of anything else."""
        if self.from_source:
            return _Lazy(self._peeking(None), range(self._data.num_records))
        return self.some(limit, 0)

    def _peeking(self, seed: int | None) -> Callable[[int], Record]:
        held: dict[int, Record] = {}  # the latest record

        def read(place: int) -> Record:
            if place not in held:
                held.clear()
                # Under "skip", there may be no readable record from this place on.
                found = self._data._peek(1, start=place, seed=seed)
                held[place] = _at_least_one(found or self._data._peek(1, seed=seed))[0]
            return held[place]

        return read

    def _each(self) -> Iterator[Record]:
        is_dataset = hasattr(self._data, "as_numpy_iterator")
        for batch in self._data.as_numpy_iterator() if is_dataset else [self._data]:
            arrays = _as_arrays(_as_dict(batch))
            shape = arrays["images"].shape
            if len(shape) == 2 or (len(shape) == 3 and min(shape[0], shape[2]) > 4):
                arrays["images"] = arrays["images"][..., None]  # gray, as in keras.datasets
            if arrays["images"].ndim < 4:
                yield arrays
                continue
            lengths = {len(a) for a in keras.tree.flatten(arrays) if a.ndim}
            if len(lengths) > 1:
                raise ValueError(f"The images and their targets differ in number: {lengths}.")
            for row in range(len(arrays["images"])):
                yield keras.tree.map_structure(lambda a, row=row: a[row] if a.ndim else a, arrays)


def picked(records: Sequence[Record], places: Sequence[int]) -> Sequence[Record]:
    """The records at these places, which wrap around. None is read until it is asked for."""
    return _Lazy(lambda place: records[place % len(records)], places)


class _Lazy(Sequence[Record]):
    """The records at some places, each read when it is asked for."""

    def __init__(self, read: Callable[[int], Record], places: Sequence[int]) -> None:
        self._read, self._places = read, places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        return self._read(self._places[index])


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _as_arrays(item) for name, item in value.items() if item is not None}
    return as_array(value)


def _at_least_one(records: list[Record]) -> list[Record]:
    if not records:
        raise ValueError("There is no image to show.")
    return records


def _as_dict(batch: Any) -> Record:
    # A torch DataLoader gives its pair as a list.
    is_pair = isinstance(batch, list) and len(batch) == 2 and np.ndim(batch[0]) == 4
    if is_pair or (isinstance(batch, tuple) and len(batch) in (2, 3)):
        inputs, targets = _as_dict(batch[0]), batch[1]
        if not isinstance(targets, Mapping):
            array = as_array(targets)
            one_plane = array.ndim == 3 or (array.ndim == 4 and array.shape[-1] == 1)
            fits = array.shape[:3] == tuple(inputs["images"].shape[:3])
            if one_plane and fits and array.dtype.kind != "f":
                targets = {"segmentation_masks": array}
            else:
                targets = {"labels": array} if array.ndim <= 2 else {}
        elif "boxes" in targets:
            targets = {"bounding_boxes": targets}
        elif "corners" in targets:
            targets = {"oriented_boxes": targets}
        return {**inputs, **targets}
    if isinstance(batch, Mapping) and "images" in batch:
        return dict(batch)
    if hasattr(batch, "shape"):
        return {"images": batch}
    allowed = "a source, a dataset, images, (images, labels), or a dict with the key 'images'"
    raise arguments.refuse("data", list(batch) if isinstance(batch, Mapping) else batch, allowed)
