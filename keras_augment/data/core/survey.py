"""Reads a source outside training, to show a few records, count sizes or find damage."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from keras_augment.backend import Tensor
from keras_augment.data import diagnosis
from keras_augment.data.core.index import Counting, Size, Sizes
from keras_augment.data.core.problems import Problem, report
from keras_augment.data.core.reader import Reader
from keras_augment.data.lazy import Dataset, tf, traced_as_written
from keras_augment.data.tfdata import guard, streams
from keras_augment.data.tfdata.columns import images_in, tried
from keras_augment.data.tfdata.order import Order
from keras_augment.engine import inputs as io
from keras_augment.engine.points import BOX_LABELS

_PEEK_BUFFER = 128  # records
_GROUP_RECORDS, _GROUP_PIXELS = 256, 2**22


def groups_of(order: Order, start: int = 0, size: int | None = None) -> Dataset:
    fitting = int(_GROUP_PIXELS / max(order.index.sizes.mean_pixels, 1))
    size = size or max(1, min(_GROUP_RECORDS, fitting))
    return streams.groups(order, tf.constant(0, tf.int64), tf.constant(start, tf.int64), size)


@traced_as_written
def peek(
    reader: Reader, count: int, start: int, seed: int | None, on_error: str
) -> list[dict[str, Any]]:
    """Returns a few records as NumPy arrays: from `start` on, or shuffled by `seed`."""
    order, found = Order.of(reader.index, "none"), []
    order = order if seed is None else order.shuffled(seed, _PEEK_BUFFER)
    for (id_,), (data,) in groups_of(order, start, 1).as_numpy_iterator():
        outcome = diagnosis.decode_one(reader, int(id_), data)
        if isinstance(outcome, Problem):
            report([outcome], on_error)
            continue
        found.append(io.unflatten(outcome, {}))
        if len(found) == count:
            break
    return found


@traced_as_written
def undecodable(reader: Reader) -> list[tuple[int, Any]]:
    """Reads and decodes every record, and gives the id and the data of each that fails."""

    def decode(ids: Tensor, data: Tensor) -> list[Tensor]:
        return list(map(tried, reader.columns(ids, data).values()))

    failed = guard.failures(groups_of(Order.of(reader.index, "sound")), decode)
    return [
        record
        for ids, block in failed.as_numpy_iterator()
        for record in zip(ids.tolist(), block, strict=True)
    ]


@traced_as_written
def problems(reader: Reader) -> list[Problem]:
    found = list(reader.index.problems())
    for id_, data in undecodable(reader):
        unexplained = Problem(*reader.index.place(id_), "it failed once, though it reads now.")
        found.append(diagnosis.problem_with(reader, id_, data) or unexplained)
    return found


@dataclass
class Census:
    """Counts each image size and each class, among the records that can be parsed."""

    sizes: Counter[Size] = field(default_factory=Counter)
    labels: Counter[int] = field(default_factory=Counter)
    box_labels: Counter[int] = field(default_factory=Counter)
    unreadable: int = 0


@traced_as_written
def census(reader: Reader, counting: Counting = "sound") -> Census:
    """Counts sizes and classes. It reads every record, but decodes no image."""

    keys = [key for key in ("labels", BOX_LABELS) if key in reader.keys.usual]

    def facts(ids: Tensor, data: Tensor) -> dict[str, Tensor]:
        columns = reader.columns(ids, data, ["images", *keys])
        return {"sizes": images_in(columns).sizes} | {key: columns[key].stacked() for key in keys}

    order, counted = Order.of(reader.index, counting), Census()
    for group in shown(guard.skipping(groups_of(order), facts), order.count, "Reading sizes"):
        counted.sizes.update(map(tuple, group["sizes"].tolist()))
        labels, box_labels = group.get("labels", np.zeros(0)), group.get(BOX_LABELS, np.zeros(0))
        if labels.ndim == 1 and labels.dtype.kind == "i":
            counted.labels.update(labels.tolist())
        elif labels.ndim == 2 and labels.dtype.kind == "f" and np.isin(labels, (0, 1)).all():
            counted.labels.update(np.nonzero(labels)[1].tolist())
        counted.box_labels.update(box_labels[box_labels != -1].tolist())
    counted.unreadable = (order.count or 0) - counted.sizes.total()
    return counted


def all_sizes(reader: Reader) -> Sizes:
    """Returns the images' sizes. If only a sample says they agree, reads all headers, once."""
    sizes = reader.index.sizes
    if sizes.certain or not sizes.common:
        return sizes
    if reader.all_sizes is None:
        with tf.init_scope():  # the dataset that asks may be made inside a traced function
            seen = list(census(reader, "stated").sizes.elements())
        reader.all_sizes = Sizes.of(seen or sizes.seen, certain=True)
    return reader.all_sizes


def shown(groups: Dataset, count: int | None, title: str) -> Iterator[dict[str, np.ndarray]]:
    """Yields the groups as NumPy arrays, with a progress bar if they take a while."""
    with tqdm(None, title, count, False, unit="record", delay=3, disable=None) as bar:
        for group in groups.as_numpy_iterator():
            bar.update(len(next(iter(group.values()))))
            yield group
