"""Defines `ArraySource`, which reads arrays where they lie: in memory, or mapped from a file."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.arguments import describe, option
from keras_augment.data.codecs import computed
from keras_augment.data.codecs.features import BOX_ROUNDING
from keras_augment.data.codecs.headers import DTYPES
from keras_augment.data.codecs.held import Held, HeldImages
from keras_augment.data.codecs.indexed import Indexed, IndexedImages
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.core import columns, labels
from keras_augment.data.core.arrays import as_array, by_position
from keras_augment.data.core.fields import NAMES, Field, Format, Record
from keras_augment.data.core.index import ListedIndex, Sizes
from keras_augment.data.core.reader import Identity, Reader
from keras_augment.data.files.paths import is_zipped
from keras_augment.data.files.versions import Version
from keras_augment.data.formats import mask_values
from keras_augment.data.formats.folder import features as side_columns
from keras_augment.data.reading.matching import Rows
from keras_augment.data.source import Source
from keras_augment.targets.boxes import BOX_LABELS, BOXES
from keras_augment.targets.oriented import CORNERS, ORIENTED_LABELS
from keras_augment.targets.table import BUILT_IN, CLASS_MASKS

_PLACE = "arrays"  # what a record's name and a message have in place of a file
_MOST_CHANNELS = 4  # of an axis that is taken for channels without being told
_SHAPES = {BOXES: (BOX_LABELS, (4,)), CORNERS: (ORIENTED_LABELS, (4, 2))}


class ArraySource(Source):
    """Reads images and their targets from arrays or memory maps, of any size, without a copy.

    A contiguous array or memory map is read in place, as fast as a cache, and a loader's worker
    maps the file too. Do not change the arrays while the source is in use. Python reads everything
    else, at about a third of that speed. That is a strided view, channels-first images, a list of
    different sizes, masks that need `mask_classes`, or an HDF5 data set. The last cannot be
    pickled, so it needs a loader that forks its workers.

    Args:
        images: An array of shape (N, height, width, channels) or (N, height, width), or of clips.
            It may be a memory map, the path of a .npy file, which is then mapped, a list of arrays
            of different sizes, or anything that is indexed likewise, such as an HDF5 data set. Or
            pass one dict with "images" and any of "labels", "segmentation_masks", "bounding_boxes"
            (pixel xyxy, padded with the label -1), "oriented_boxes", "keypoints", "instance_masks",
            "names" and keys of your own, each with a row for each image.
        labels: A number, a vector or a class name for each image.
        features: Side columns by their keys, as for `ImageFolderSource`.
        class_names: The name of each label. A label that is text becomes its index in this list.
        mask_classes: The class of each value or colour in the masks, as in `{0: 0, 255: 1}`.
        data_format: "channels_first" if the images have their channels first, or "channels_last" if
            they only look as though they had. Records have them last.
    """

    on_error = "raise"

    def __init__(
        self,
        images: Any,
        labels: Any = None,
        *,
        features: Mapping[str, Any] | None = None,
        class_names: Sequence[str] | None = None,
        mask_classes: Mapping[int, int] | Mapping[tuple[int, int, int], int] | None = None,
        data_format: str | None = None,
    ) -> None:
        arguments.one_of("data_format", data_format, (None, "channels_last", "channels_first"))
        given = _by_key(images, labels, features)
        frame_rows = side_columns.index_of(None, *given.values())
        for key, column in given.items():
            side_columns.check_same_rows(key, column, frame_rows)
        pixels = _rows("images", given.pop("images"))
        is_first = _has_channels_first(pixels, data_format)
        index = _ArrayIndex(_sizes("images", pixels, is_first))
        fields: dict[str, Field] = {"images": _planes("images", pixels, is_first)}
        if fields["images"].dtype not in DTYPES:
            raise ValueError(
                f"The images are {fields['images'].dtype}, but must have a dtype among {DTYPES}. "
                "Convert them, as with images.astype('uint8')."
            )
        index.names = arguments.names("class_names", class_names)
        if "labels" in given:
            fields["labels"] = _labels(given.pop("labels"), index)
        if CLASS_MASKS in given:
            masks = _rows(CLASS_MASKS, given.pop(CLASS_MASKS), index.count())
            fields[CLASS_MASKS] = _masks(masks, is_first, MaskClasses.of(mask_classes), index)
        for key in [key for key in given if isinstance(given[key], Mapping)]:
            fields |= _boxes(key, given.pop(key), index, names_them="labels" not in fields)
        for key, column in given.items():
            fields[key] = _further(key, column, index, fields.get(BOX_LABELS))
        self._rows = Rows(index.ids, index.count(), frame_rows)
        index.format = format = Format(fields)
        index.needs_python = bool(computed.needed_for(format, format.stored))
        shapes = {key: (field.dtype, field.shape) for key, field in fields.items()}
        # Two records tell these arrays' disk cache from that of others with the same shapes.
        ends = _version_of(format, [0, index.count() - 1]).mark
        identity = Identity(("ArraySource", index.count(), shapes, ends), index.names)
        self._reader = Reader(index, format, identity, is_cache=not index.needs_python)


class _ArrayIndex(ListedIndex):
    """Numbers the rows of the arrays."""

    files = (_PLACE,)
    names: list[str] | None
    format: Format

    def __init__(self, sizes: np.ndarray) -> None:
        self.ids = self.rows = np.arange(len(sizes))
        self.sizes = Sizes.of(sizes, certain=True)

    def class_names(self) -> list[str] | None:
        return self.names

    def versions(self) -> list[Version]:
        """Only their contents tell whether arrays are the same as those of an earlier run."""
        return [_version_of(self.format, range(self.count()))]


def _version_of(format: Format, rows: Iterable[int]) -> Version:
    digest, size = hashlib.sha256(), 0
    for row in rows:
        for value in Record(format, row).arrays(format.stored).values():
            array = np.ascontiguousarray(value)
            digest.update(repr(value).encode() if array.dtype == object else array.tobytes())
            size += array.nbytes
    return Version(_PLACE, size, digest.digest())


def _by_key(images: Any, labels: Any, features: Any) -> dict[str, Any]:
    given = dict(images) if isinstance(images, Mapping) else {"images": images}
    if "images" not in given:
        raise ValueError(f"A dict needs the key 'images'. Received keys: {describe(list(given))}")
    if not isinstance(features or {}, Mapping):
        raise arguments.refuse("features", features, "a dict from keys to columns")
    for key in features or {}:
        columns.check_key(key)
    for key, column in {"labels": labels, **(features or {})}.items():
        if column is not None and given.setdefault(key, column) is not column:
            raise ValueError(f"{key!r} is given twice. Leave it out of the dict.")
    return {key: _mapped(column) for key, column in given.items() if column is not None}


def _mapped(column: Any) -> Any:
    if not isinstance(column, str | os.PathLike):
        return column
    path = os.path.expanduser(column)
    if is_zipped(path):
        raise ValueError(
            f"{path} lies in a zip, so it cannot be mapped. Unpack it, or pass arrays."
        )
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, IsADirectoryError) as error:
        raise ValueError(
            f"{path} is not a whole .npy file of plain numbers ({error}). Load any other file "
            "yourself, and pass its arrays."
        ) from None


def _rows(key: str, given: Any, count: int | None = None) -> Any:
    """Returns an array, something that is indexed as one is, or a list of arrays."""
    rows = by_position(given)
    # The tensors of TensorFlow 2.19 have no `__dlpack__`.
    is_tensor = hasattr(rows, "__dlpack__") or hasattr(rows, "numpy")
    if is_tensor and not isinstance(rows, np.ndarray):
        rows = as_array(rows)
    if isinstance(rows, list | tuple) or getattr(rows, "dtype", None) == np.dtype(object):
        rows = list(map(as_array, rows))
        if paths := [row.item() for row in rows[:1] if row.dtype == object and not row.ndim]:
            raise ValueError(
                f"{key!r} holds {describe(paths[0])}, where an array should be. For image files, "
                "use ka.ImageFolderSource."
            )
    if not (isinstance(rows, list) or len(getattr(rows, "shape", ()))) or not len(rows):
        raise arguments.refuse(key, given, "an array or a list, with a row for each image")
    if count not in (None, len(rows)):
        raise ValueError(f"There are {count} images, but {key!r} has {len(rows)} rows.")
    return rows


def _shapes(key: str, rows: Any) -> np.ndarray:
    """Returns the shape of each row."""
    if not isinstance(rows, list):
        return np.broadcast_to(np.array(rows.shape[1:], "int64"), (len(rows), len(rows.shape) - 1))
    if len(kinds := {(row.ndim, row.dtype.name) for row in rows}) > 1:
        raise ValueError(
            f"The arrays in {key!r} must agree in their number of axes and their dtype, but have "
            f"{sorted(kinds)}. Convert them to one kind."
        )
    return np.array([row.shape for row in rows], "int64")


def _has_channels_first(images: Any, data_format: str | None) -> bool:
    shape = _shapes("images", images)[0].tolist()
    if len(shape) == 2 and shape[1] <= _MOST_CHANNELS < shape[0]:
        raise ValueError(
            f"Images of shape {(len(images), *shape)} look like one image. Pass images[None]."
        )
    if data_format is None and len(shape) > 2 and shape[-3] <= _MOST_CHANNELS < min(shape[-2:]):
        raise ValueError(
            f"Images of shape {tuple(shape)} look channels first. Pass "
            f"{option('data_format', repr('channels_first'), as_typed='channels_first')}, or "
            f"'channels_last' if they have {shape[-1]} channels."
        )
    return data_format == "channels_first"


def _last_shapes(key: str, rows: Any, channels_first: bool) -> np.ndarray:
    """Returns each image's shape with its channels last."""
    shapes = _shapes(key, rows)
    if shapes.shape[1] not in (2, 3, 4) or not shapes.all():
        raise ValueError(
            f"Each of {key!r} must be (height, width), (height, width, channels) or a clip of "
            f"those, but the first is {tuple(shapes[0].tolist())}. Reshape them."
        )
    if shapes.shape[1] == 2:
        return np.pad(shapes, [(0, 0), (0, 1)], constant_values=1)
    order = [*range(shapes.shape[1] - 3), -2, -1, -3]
    return shapes[:, order] if channels_first else shapes


def _sizes(key: str, rows: Any, channels_first: bool) -> np.ndarray:
    return _last_shapes(key, rows, channels_first)[:, -3:-1]


def _is_shareable(rows: Any) -> bool:
    """Whether a graph can read it where it lies."""
    is_array = isinstance(rows, np.ndarray) and rows.dtype.isnative
    return is_array and rows.flags.c_contiguous and rows.flags.aligned


def _known(shapes: np.ndarray) -> tuple[int | None, ...]:
    are_fixed = (shapes == shapes[0]).all(0)
    return tuple(int(s) if fixed else None for s, fixed in zip(shapes[0], are_fixed, strict=True))


def _planes(key: str, rows: Any, channels_first: bool, table: MaskClasses | None = None) -> Field:
    shapes = _last_shapes(key, rows, channels_first)
    shape, dtype = _known(shapes), np.dtype(rows[0].dtype).name
    if shape[-1] is None:
        raise ValueError(
            f"The arrays in {key!r} differ in their channels. Convert them to one kind."
        )
    if _is_shareable(rows) and not table and (shape[-1] == 1 or not channels_first):
        return HeldImages(values=rows.reshape(-1), shapes=shapes, dtype=dtype, shape=shape)
    return IndexedImages(
        array=rows,
        sizes=shapes[:, -3:-1],
        channels_first=channels_first,
        table=table,
        dtype=table.dtype if table else dtype,
        shape=(*shape[:-1], 1) if table else shape,
    )


def _masks(rows: Any, channels_first: bool, table: MaskClasses | None, index: _ArrayIndex) -> Field:
    """Masks of classes are read by the rules for files. Any others stay as they are."""
    sizes = _sizes(CLASS_MASKS, rows, channels_first)
    for row in np.flatnonzero((sizes != index.sizes.seen).any(1))[:1]:
        raise ValueError(
            f"Mask {row} is {tuple(sizes[row].tolist())}, but its image is "
            f"{tuple(index.sizes.seen[row].tolist())}. Give each mask its image's size."
        )
    masks = _planes(CLASS_MASKS, rows, channels_first, table)
    if masks.dtype not in ("uint8", "uint16", "int32", "int64") or masks.shape[2:] != (1,):
        return masks
    format = Format({"images": masks})
    sample = (
        (f"mask {n}", Record(format, n)["images"]) for n in mask_values.spread(range(len(rows)))
    )
    sound = ((place, mask) for place, mask in sample if 0 <= mask.min() <= mask.max() < 2**16)
    found, index.ignored_class = mask_values.settled(sound, table, 0)
    return masks if found is table else _planes(CLASS_MASKS, rows, channels_first, found)


def _labels(given: Any, index: _ArrayIndex) -> Field:
    categories, values = labels.categories(given), by_position(given)
    if not (hasattr(values, "shape") or arguments.is_sequence(values)) or np.ndim(values[:1]) < 1:
        raise arguments.refuse("labels", given, "an array or a list, with a label for each image")
    if len(values) != index.count():
        raise ValueError(f"There are {index.count()} images, but {len(values)} labels.")
    numbers: Any = None
    if all(isinstance(value, str) for value in values):
        index.names = index.names or categories or labels.in_order(map(str, values))
        numbers = labels.Numbering(index.names)(list(values))
    elif hasattr(values, "shape") or len(set(map(np.shape, values))) == 1:
        numbers = labels.as_numbers(values)
    if numbers is None:
        raise ValueError(
            f"{option('labels')} must be all class names, or all numbers of one shape. "
            + labels.NO_GAPS
        )
    if numbers.shape[1:] == (1,) and numbers.dtype.kind == "i":  # as keras.datasets has them
        numbers = numbers[:, 0]
    labels.check_named(numbers, index.names)
    return Held.of(numbers)


def _listed(key: str, given: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of all the images' objects, and how many each image has."""
    rows = _rows(key, given, count)
    if not isinstance(rows, list):
        rows = np.asarray(rows)
        if rows.ndim > 1:
            return rows.reshape(-1, *rows.shape[2:]), np.full(count, rows.shape[1])
    try:
        filled = [row for row in rows if len(row)] or rows[:1]
        return np.concatenate(filled), np.array(list(map(len, rows)))
    except (TypeError, ValueError):
        raise ValueError(f"{key!r} must hold a row of one shape for each object.") from None


def _boxes(
    key: str, given: Mapping[str, Any], index: _ArrayIndex, *, names_them: bool
) -> dict[str, Field]:
    name = next((name for name in _SHAPES if name.startswith(f"{key}/")), None)
    if name is None or set(given) != {name.partition("/")[2], "labels"}:
        raise ValueError(
            f"{key!r} holds a dict with {list(given)}. Only 'bounding_boxes', with 'boxes' and "
            "'labels', and 'oriented_boxes', with 'corners' and 'labels', may be dicts."
        )
    label_name, shape = _SHAPES[name]
    points, counts = _listed(name, given[name.partition("/")[2]], index.count())
    stored, own_counts = _listed(label_name, given["labels"], index.count())
    classes = labels.as_numbers(stored)
    if (points.size and points.shape[1:] != shape) or (counts != own_counts).any():
        raise ValueError(f"{key!r} needs an array of shape {shape} and a label for each box.")
    if classes is None or classes.ndim != 1 or (classes % 1).any():
        raise ValueError(f"The labels of {key!r} must be whole numbers, with -1 for padding.")
    points = points.reshape(-1, *shape).astype("float32")
    is_sound = np.isfinite(points.reshape(len(points), -1)).all(1) if len(points) else classes < 0
    if name == BOXES:
        is_sound &= (points[:, :2] <= points[:, 2:] + BOX_ROUNDING).all(1)
    for row in np.flatnonzero(~is_sound & (classes >= 0))[:1]:
        image = np.searchsorted(np.cumsum(counts), row, "right")
        raise ValueError(f"Boxes must be pixel xyxy, but image {image} has {points[row].tolist()}.")
    labels.check_named(classes, index.names if names_them else None)
    index.max_boxes = max(int(counts.max()), index.max_boxes or 1)
    return {name: Held.of(points, counts), label_name: Held.of(classes.astype("int64"), counts)}


def _further(key: str, given: Any, index: _ArrayIndex, box_labels: Any) -> Field:
    """Arrays with a height and a width stay where they lie. Smaller ones are converted."""
    count = index.count()
    if key == NAMES:
        names = columns.as_column(key, [str(name) for name in by_position(given)], count)
        return Held.of(names, on_request=True)
    if key in BUILT_IN and BUILT_IN[key].owns_slots:
        raise ValueError(f"{key!r} must be a dict, which holds the boxes' 'labels' too.")
    if key in BUILT_IN and BUILT_IN[key].per_object and box_labels is not None:
        values, counts = _listed(key, given, count)
        if (counts == box_labels.shapes[:, 0]).all():
            index.per_object |= {key}
            values = values.astype("float32") if values.dtype == "float64" else values
            return Held.of(values, counts)
    if key not in BUILT_IN:
        columns.check_key(key)
    is_listed = isinstance(given, list | tuple) and given and np.ndim(given[0]) > 1
    if not (is_listed or len(getattr(given, "shape", ())) > 2):
        return Held.of(columns.as_column(key, given, count))
    rows = _rows(key, given, count)
    dtype = np.dtype(rows[0].dtype).name.replace("float64", "float32")
    field = Indexed(array=rows, dtype=dtype, shape=_known(_shapes(key, rows)))
    return Held.of(rows) if _is_shareable(rows) and rows.dtype == dtype else field
