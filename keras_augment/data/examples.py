"""Gives a source's records one at a time, by position, to loaders such as torch's and Grain's."""

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import keras
import numpy as np

from keras_augment.backend import Arrays, processes
from keras_augment.backend.numpy_library import as_torch
from keras_augment.data.core.fields import ORIGINAL_SIZES, Images, Record, numpy_dtype
from keras_augment.data.core.index import ListedIndex, Size
from keras_augment.data.core.problems import Damaged, Problem
from keras_augment.data.core.reader import Reader
from keras_augment.data.reading import facts
from keras_augment.data.reading.selection import UNBATCHABLE, Selection
from keras_augment.engine.feeding import MIXED_SIZES, ByView, Feeder, Stages
from keras_augment.targets.layout import may_match, show_shape
from keras_augment.targets.table import padded


@dataclass(frozen=True)
class Unmixed(Sequence[Any]):
    """An example that waits for `collate` to mix it. Any other use of it is an error."""

    id: int
    views: ByView  # as the heads have left them
    others: Arrays  # which go round the pipeline

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(  # Grain would replace the text of a ValueError
            "This pipeline mixes images, which takes a whole batch. Pass "
            "collate_fn=examples.collate to the DataLoader, or batch_fn=examples.collate to Grain."
        )

    __len__ = __getitem__ = __array__ = _refuse


class _ForTorch(list[Any]):
    """The examples that a torch `DataLoader` has asked for."""


class Examples:
    """What `Source.examples` returns. It has `len()` and `[i]`, and `collate` makes batches."""

    def __init__(self, reader: Reader, selection: Selection, feeder: Feeder | None) -> None:
        assert isinstance(reader.index, ListedIndex)
        self._reader, self._index, self._selection = reader, reader.index, selection
        self._feeder, self._max_boxes = feeder, selection.max_boxes or 0
        selection.check_available(self._stages)
        if feeder and ORIGINAL_SIZES in selection.wanted:
            feeder.tell_sizes(facts.resized_sizes(reader), lambda: True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_stages"}

    def __repr__(self) -> str:  # Grain compares this when it restores a checkpoint
        return f"Examples({len(self)} records of {self._selection.kept})"

    @functools.cached_property
    def _stages(self) -> Stages | None:
        """The pipeline as planned in this process: for images of any size, if it allows that."""
        feeder, selection, sizes = self._feeder, self._selection, self._index.sizes
        if feeder is None:
            return None

        def at(size: Size | None) -> Stages:
            stages = Stages(feeder, selection.described(size), selection.wanted, until_mixed=True)
            stages.check_sizes(sizes.seen)
            return stages

        try:
            return at(sizes.common if sizes.certain else None)
        except ValueError:
            if not sizes.common:
                raise
        return at(sizes.common)

    def __len__(self) -> int:
        return self._index.count()

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, position: int) -> Any:
        if not -len(self) <= operator.index(position) < len(self):
            raise IndexError(f"There is no example {position} among {len(self)}.")
        id_, flat = self._decoded(position)
        if (stages := self._stages) is None:
            return self._picked({}, flat)
        flat = self._with_slots(flat, 1)  # which the layers need
        views = stages.of_record({name: flat.pop(name) for name in stages.kinds}, id_)
        return Unmixed(id_, views, flat) if stages.has_tail else self._picked(views, flat)

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        """Only torch calls this, which tells `collate` to give tensors under any backend."""
        return _ForTorch(self[position] for position in positions)

    def _decoded(self, number: int) -> tuple[int, Arrays]:
        id_, data = self._index.item(number)
        outcome = self._reader.attempt(id_, data, self._arrays)
        if isinstance(outcome, Problem):
            # A loader makes a worker's error again from its type and text, so that must be plain.
            raise ValueError(str(Damaged([outcome])))
        return id_, outcome

    def _arrays(self, record: Record) -> Arrays:
        selection, stages, flat = self._selection, self._stages, {}
        for key in selection.kept:
            dtype = "int64" if key in selection.unsigned else numpy_dtype(record.format[key].dtype)
            flat[key] = np.asarray(record[key], dtype).view()
            flat[key].flags.writeable = False  # it may be a cache's, so `_own` is to copy it
        if stages and not may_match(planned := stages.size, record.size):
            raise ValueError(
                f"its image is {show_shape(record.size)}, where others are {show_shape(planned)}, "
                "and this pipeline takes only one size."
            )
        return flat

    def _with_slots(self, flat: Arrays, least: int, axis: int = 0) -> Arrays:
        """Pads the arrays that have a row for each object to at least that many."""
        for name in flat.keys() & self._selection.slotted:
            shape = list(flat[name].shape)
            shape[axis] = max(shape[axis], least)
            flat[name] = padded(name, flat[name], shape)
        return flat

    def _picked(self, views: ByView, others: Arrays) -> Any:
        """Lays one example out as `x` and `y`."""
        others = self._with_slots(others, self._max_boxes)
        if self._stages:
            views = self._grown(self._stages, views, self._max_boxes)
        views = {view: {n: _own(a[0, ...]) for n, a in own.items()} for view, own in views.items()}
        return self._selection.picked(views, {name: _own(array) for name, array in others.items()})

    def _grown(self, stages: Stages, views: ByView, slots: int) -> ByView:
        """Pads the pipeline's results to that many slots for each image that it has joined."""
        return {
            view: self._with_slots(arrays, slots * stages.layouts[view].box_multiple, axis=1)
            for view, arrays in views.items()
        }

    def collate(self, examples: Sequence[Any]) -> Any:
        """Makes a batch: it pads the targets, and runs the layers that mix and those after them.

        The batch holds torch tensors for a `DataLoader` and on the torch backend, and otherwise
        NumPy arrays.
        """
        is_asked_by_torch = isinstance(examples, _ForTorch) or processes.loader_seed() is not None
        for_torch = is_asked_by_torch or keras.backend.backend() == "torch"
        stages, selection = self._stages, self._selection
        if isinstance(examples[0], Unmixed) != bool(stages and stages.has_tail):
            raise ValueError(
                "These examples come from another pipeline. Give each loader the `collate` of its "
                "own examples."
            )
        if stages and stages.has_tail:
            batch = selection.picked(*self._mixed(stages, examples))
            return keras.tree.map_structure(
                _for_torch if for_torch else np.ascontiguousarray, batch
            )

        places = keras.tree.flatten(self._places)
        columns = list(zip(places, *map(keras.tree.flatten, examples), strict=True))
        slots = self._slots_for(
            len(row) // place.multiple
            for place, *rows in columns
            if place.name in selection.slotted
            for row in rows
        )
        stacks = [
            self._stacked(place.name, rows, slots * place.multiple, for_torch=for_torch)
            for place, *rows in columns
        ]
        return keras.tree.pack_sequence_as(self._places, stacks)

    @functools.cached_property
    def _places(self) -> Any:
        """An example with a `_Place` for each array."""
        others, views = {name: _Place(name) for name in self._selection.kept}, {}
        if stages := self._stages:
            others = {name: place for name, place in others.items() if name not in stages.kinds}
            for view, layout in stages.layouts.items():
                views[view] = {n: _Place(n, layout.box_multiple) for n in stages.results(view)}
        return self._selection.picked(views, others)

    def _mixed(self, stages: Stages, examples: Sequence[Unmixed]) -> tuple[ByView, Arrays]:
        slotted, views = self._selection.slotted, {}
        for view, first in examples[0].views.items():
            if len({each.views[view]["images"].shape for each in examples}) > 1:
                raise ValueError(MIXED_SIZES)
            views[view] = {n: self._stacked(n, [e.views[view][n] for e in examples]) for n in first}
        # Even an empty slot costs time, so the tail gets only those that this batch needs.
        slots = self._slots_for(own[n].shape[2] for own in views.values() for n in slotted[:1])
        views = self._grown(stages, stages.of_records(views, [e.id for e in examples]), slots)
        rows = {name: [_own(each.others[name]) for each in examples] for name in examples[0].others}
        return views, {name: self._stacked(name, own, slots) for name, own in rows.items()}

    def _slots_for(self, counts: Iterable[int]) -> int:
        return self._selection.slots.wanted(max(counts, default=0))

    def _stacked(
        self, name: str, rows: Sequence[Any], slots: int = 0, *, for_torch: bool = False
    ) -> Any:
        arrays = [np.asarray(row, object if isinstance(row, str | bytes) else None) for row in rows]
        shapes = {array.shape for array in arrays}
        if len(shapes) > 1 and self._is_never_padded(name):
            raise ValueError(UNBATCHABLE)
        shape = [max(sides) for sides in zip(*shapes, strict=True)]
        if slots and name in self._selection.slotted:
            shape[0] = slots
        arrays = [padded(name, array, shape) for array in arrays]
        if not for_torch or arrays[0].dtype == object:
            batch = np.stack(arrays, out=np.empty((len(arrays), *shape), arrays[0].dtype))
            return _for_torch(batch) if for_torch else batch
        from torch.utils.data import default_collate  # which fills a worker's shared memory

        return default_collate(list(map(as_torch, arrays)))

    def _is_never_padded(self, name: str) -> bool:
        """Images and masks are not, since the padding would pass for pixels."""
        fields = self._reader.format.fields
        is_pixels = name not in fields or isinstance(fields[name], Images)
        return is_pixels and name not in self._selection.slotted


@dataclass(frozen=True)
class _Place:
    """Says which array stands in one place of an example, and how many times its slots grew."""

    name: str
    multiple: int = 1


def _own(array: np.ndarray) -> Any:
    """Returns what a loader may keep and change. One text, such as a name, becomes a `str`."""
    if array.dtype == object and not array.ndim:
        return array.item().decode(errors="surrogateescape")
    return array if array.flags.writeable else array.copy()


def _for_torch(array: np.ndarray) -> Any:
    return array.tolist() if array.dtype == object else as_torch(np.ascontiguousarray(array))
