"""Turns whatever `write_tfrecords` is given into a stream of plain records."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from keras_augment import arguments
from keras_augment.data.codecs import headers
from keras_augment.data.codecs.files import ImageFiles
from keras_augment.data.codecs.pixels import PictureFile
from keras_augment.data.codecs.runs import Runs
from keras_augment.data.concatenation.fields import JoinedImages
from keras_augment.data.core import fields
from keras_augment.data.core.arrays import as_array, by_position, check_row_order
from keras_augment.data.core.fields import NAMES, ORIGINAL_SIZES, RUNS
from keras_augment.data.core.index import ListedIndex, PickedStream
from keras_augment.data.files.contents import whole
from keras_augment.data.files.paths import local
from keras_augment.data.formats import renumbering
from keras_augment.data.formats.tfrecord.index import TFRecordIndex
from keras_augment.data.source import Source
from keras_augment.data.writer.encoding import Encoding, Picture
from keras_augment.data.writer.serializing import NAME, ORIGINAL_SIZE, UNREAD
from keras_augment.targets.objects import INSTANCE_MASKS
from keras_augment.targets.table import BUILT_IN, unflatten

Record = dict[str, Any]
Placed = tuple[str, Record]  # with its name for messages

_PICTURES = ("images", "segmentation_masks")  # the keys that may hold files
_OWN_KEYS = {NAMES: NAME, ORIGINAL_SIZES: ORIGINAL_SIZE}


def records_in(
    data: Any, how: Encoding, shuffle: bool | None, seed: int
) -> tuple[Iterable[Any], int | None, Encoding]:
    """Returns the records in writing order, their number if known, and how to encode them."""

    def order(count: int, default: bool) -> Iterable[int]:
        wanted = default if shuffle is None else arguments.flag("shuffle", shuffle)
        return np.random.RandomState(seed % 2**32).permutation(count) if wanted else range(count)

    if isinstance(data, Source):
        images = data._reader.format.images
        how = replace(how, channels=images.shape[-1], dtype=images.dtype)
        if isinstance(images, ImageFiles):
            return _files(data, order(data.num_records, True)), data.num_records, how
        is_joined = isinstance(images, JoinedImages)  # and so sorted by source
        if isinstance(data._reader.index, ListedIndex) and (
            shuffle or (shuffle is None and is_joined)
        ):
            data, shuffle = data._readable_part(list(order(len(data._readable.ids), True))), None
    if hasattr(data, "columns"):
        allowed = "a data frame's columns, as in (frame.path, frame.label), not the frame itself"
        raise arguments.refuse("data", data, allowed)
    if hasattr(data, "shape"):
        data = (data,)
    if isinstance(data, tuple) and len(data) == 2 and data[1] is None:
        data = data[:1]
    if isinstance(data, tuple) and len(data) in (1, 2) and not isinstance(data[0], Mapping):
        columns, count = _columns(tuple(map(by_position, data))), len(data[0])
        if len(data) == 2:
            check_row_order(data[1], columns["images"])
        return ({k: c[i] for k, c in columns.items()} for i in order(count, False)), count, how
    if isinstance(data, Sequence):
        return (data[index] for index in order(len(data), False)), len(data), how

    if shuffle:
        raise arguments.refuse(
            "shuffle", shuffle, "left out for a stream. Shuffle the stream itself"
        )
    if isinstance(data, Source):
        return _stored(data), data.num_records, replace(how, from_records=True)
    if hasattr(data, "as_numpy_iterator"):  # a tf.data.Dataset
        if isinstance(data.element_spec, tuple) and data.element_spec[0].shape.rank == 4:
            raise ValueError("The dataset gives batches. Pass dataset.unbatch().")
        return data.as_numpy_iterator(), max(int(data.cardinality()), 0) or None, how
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        allowed = "a folder, a source, (images, labels), or an iterable of dicts"
        raise arguments.refuse("data", data, allowed)
    return data, len(data) if isinstance(data, Sized) else None, how


def _columns(data: tuple[Any, ...]) -> dict[str, Any]:
    columns = dict(zip(("images", "labels"), data, strict=False))
    if len({len(column) for column in data}) > 1:
        raise ValueError(f"There are {len(data[0])} images, but {len(data[1])} labels.")
    if np.ndim(data[0][:1]) == 3 and np.shape(data[0][:1])[2] <= 4:
        raise ValueError(
            f"Images of shape {np.shape(data[0])} look like one image. Pass images[None]."
        )
    if len(data) == 2 and getattr(data[1], "shape", ())[1:] == (1,):  # as keras.datasets has them
        columns["labels"] = data[1][:, 0]
    return columns


def _undecoded(record: fields.Record) -> Record:
    """Returns all that a copy of a source's record must keep, with its images still encoded."""
    format = record.format
    flat = {key: format[key].undecoded(record) for key in format.stored if key not in _OWN_KEYS}
    flat |= {_OWN_KEYS[key] if format[key].on_request else key: record[key] for key in _OWN_KEYS}
    if (runs := flat.pop(RUNS, None)) is not None:
        flat[INSTANCE_MASKS] = runs if isinstance(runs, Runs) else Runs(runs)
    return dict(unflatten(flat, {}))


def _files(source: Source, order: Iterable[int]) -> Iterator[Record]:
    """Yields the records of a source of image files. The writer's workers read those."""
    index, format = source._reader.index.by_position(), source._reader.format
    return (_undecoded(fields.Record(format, index.item(number)[1])) for number in order)


def _stored(source: Source) -> Iterator[Record]:
    """Yields the records of any other source. They are decoded too, so its `on_error` holds."""
    index = source._reader.index
    index = index.origin if isinstance(index, PickedStream) else index

    def copied(record: fields.Record) -> Record:
        record.arrays(record.format.stored)
        copy = _undecoded(record)
        if isinstance(index, TFRecordIndex):  # whose records may hold more than the source returns
            copy[UNREAD] = index.unread_features(record.data)
        return copy

    return (record for _, record in source._decoded(copied, "Reading"))


def renumbering_of(source: Source, names: list[str]) -> renumbering.Renumbering | None:
    """Returns what takes a source's classes to their places in `names`, unless they are there."""
    format, own = source._reader.format, source.class_names or []
    if not (table := renumbering.table_for(names, own)):
        return None
    tables = renumbering.tables_for(table, own, format.stored)
    has_vectors = "labels" in format.fields and format["labels"].shape == (len(own),)
    return renumbering.Renumbering(tables, own, len(names), has_vectors)


def changed(records: Iterable[Placed], change: Callable[[Record], Record]) -> Iterator[Placed]:
    for place, record in records:
        try:
            yield place, change(record)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None


def plain_records(given: Iterable[Any], data_format: str | None) -> Iterator[Placed]:
    """Yields each record's name for messages, and the record with its channels last."""
    records = itertools.starmap(_plain, enumerate(given))
    if data_format is None:
        yield from changed(itertools.islice(records, 1), _unless_channels_lead)
    yield from changed(records, _channels_last) if data_format == "channels_first" else records


def _unless_channels_lead(record: Record) -> Record:
    shape: Sequence[int] = getattr(record["images"], "shape", ())
    if len(shape) > 2 and shape[-3] <= 4 < min(shape[-2:]):
        raise ValueError(
            f"its image of shape {shape} looks channels first. Pass "
            f"{arguments.option('data_format', repr('channels_first'))}, or 'channels_last' if it "
            f"has {shape[-1]} channels."
        )
    return record


def _channels_last(record: Record) -> Record:
    """Moves the channels of the image, and of each array that has channels of the image's size."""
    image = record["images"]
    if not isinstance(image, np.ndarray):
        return record
    return record | {
        name: np.moveaxis(array, -3, -1)
        for name, array in record.items()
        if isinstance(array, np.ndarray) and not (name in BUILT_IN and BUILT_IN[name].per_object)
        if array.ndim > 2 and array.shape[-2:] == image.shape[-2:]
    }


def _plain(number: int, given: Any) -> Placed:
    """Returns a record's name for messages, and a copy that holds only arrays and files.

    The record waits for its turn, and meanwhile a stream may reuse its buffers or its files. So
    those are copied too, except for a source's files, which do not change.
    """
    record = given
    if isinstance(given, tuple) and len(given) == 2:
        record = {"images": given[0], "labels": given[1]}
    elif isinstance(given, str | bytes | os.PathLike | np.ndarray):
        record = {"images": given}
    if not isinstance(record, Mapping) or "images" not in record:
        keys = arguments.describe(list(record)) if isinstance(record, Mapping) else None
        found = keys or type(record).__name__
        raise ValueError(f"Record {number} must be a dict with the key 'images'. Received: {found}")
    image = record["images"]
    place = f"Record {number}"
    if isinstance(image, PictureFile):
        place = image.path
    elif isinstance(image, str | os.PathLike):
        place, record = os.fspath(image), {NAME: os.fspath(image), **record}
    try:
        copy = {name: _copied(value) for name, value in record.items() if name not in _PICTURES}
        if isinstance(image, Image.Image):
            record = {**record, "images": _as_file(image)}
        return place, copy | {name: _picture(record[name]) for name in _PICTURES if name in record}
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _picture(value: Any) -> Picture:
    if not isinstance(value, str | os.PathLike):
        return value if isinstance(value, bytes | PictureFile) else _copied(value)
    try:
        return whole(local(value))
    except (OSError, ValueError) as error:  # it is reported in its turn
        return OSError(str(error))


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _copied(item) for name, item in value.items()}
    return value if isinstance(value, Runs) else as_array(value).copy()


def _as_file(image: Image.Image) -> bytes | Image.Image:
    headers.require_opened_whole(image)
    if image.mode in ("I", "F"):  # no PNG holds 32 bits, so these are taken as arrays
        return image
    saved = BytesIO()
    (image.convert("RGB") if image.mode == "CMYK" else image).save(
        saved, "PNG", exif=image.getexif()
    )
    return saved.getvalue()
