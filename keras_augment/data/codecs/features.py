"""Decodes the fields that hold numbers or text in a record's bytes, such as labels and boxes."""

import base64
import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs import messages
from keras_augment.data.core.fields import Field, ImageSize, Place, Record, Shape, numpy_dtype
from keras_augment.targets.boxes import BOX_LABELS

SHAPE_SUFFIX = "/shape"  # of the key that holds the shape of a feature with several axes
DROPPED = -2  # in a table of new class numbers, for a class that has none. -1 is padding
NAN_LABEL = "its label is NaN or infinite, which would make the loss NaN."
BOX_ROUNDING = 0.01  # pixels, by which a box may end before it starts


@dataclass(frozen=True, eq=False, kw_only=True)
class Values(Field):
    """Reads one feature of a `tf.train.Example`."""

    key: str
    kind: str  # "int64", "float32" or "string", as it is stored
    name: str = ""  # under which the user gets it
    default: Any = None
    in_sequence: bool = False  # whether it is among a SequenceExample's feature lists
    stated_shape: "Values | None" = None

    @classmethod
    def of(cls, key: str, kind: str, *shape: int | None, **more: Any) -> "Values":
        return cls(key=key, kind=kind, dtype=kind, shape=shape, **more)

    @property
    def count(self) -> int | None:
        """The number of values in each record, if that is fixed."""
        return None if None in self.shape or self.stated_shape else math.prod(self.shape)  # type: ignore[arg-type]

    @property
    def wanted(self) -> str:
        return f"{self.count} value{'s' * (self.count != 1)}"

    def decode(self, record: Record) -> Any:
        stored = _stored(record, self.key, self.kind, self.in_sequence)
        if not stored and self.default is not None:
            is_text = self.kind == "string"
            stored = [v.encode() if is_text else v for v in np.ravel(self.default).tolist()]
        if len(stored) == 1 and not self.shape and self.dtype == self.kind:  # as most features are
            return stored[0] if self.kind == "string" else numpy_dtype(self.kind).type(stored[0])
        values = np.array(stored, numpy_dtype(self.kind)).astype(numpy_dtype(self.dtype))
        if self.count not in (None, len(values)):
            advice = (
                f" Pass defaults={{{self.key!r}: value}} for a missing one, "
                "or a list as the value if its length varies."
            )
            raise ValueError(
                f"the feature {self.key!r} should have {self.wanted}, "
                f"but has {len(values)}.{advice if self.name and not self.shape else ''}"
            )
        shape: Any = self.shape
        if self.stated_shape:
            shape = tuple(record.of(self.stated_shape).tolist())
        elif None in shape:  # the one side that is open takes what the others leave
            rest = len(values) // math.prod(side for side in shape if side is not None)
            shape = tuple(rest if side is None else side for side in shape)
        fits = all(
            s >= 0 and known in (None, s) for s, known in zip(shape, self.shape, strict=True)
        )
        if not fits or math.prod(shape) != len(values):
            raise ValueError(f"the feature {self.key!r} does not have the shape that it states.")
        return values.reshape(shape)[()]


def _stored(record: Record, key: str, kind: str, in_sequence: bool = False) -> list[Any]:
    """Returns a feature's values. A record that lacks the feature has none."""
    if record.message is None:
        record.message = messages.parsed("Example", record.data)
        if record.message is None:
            raise ValueError(messages.NOT_AN_EXAMPLE)
        for absent, its_kind in record.format.absent.items():
            if _stored(record, absent, its_kind):
                raise ValueError(unexpected(absent, its_kind))
    if in_sequence:
        steps = getattr(record.message.feature_lists.feature_list.get(key), "feature", ())
    else:
        features = record.message.context.feature
        steps = [features[key]] if key in features else []
    values, list_name = [], messages.LISTS[kind]
    for step in steps:
        if step.WhichOneof("kind") not in (None, list_name):
            raise ValueError(messages.NOT_AN_EXAMPLE)
        values += getattr(step, list_name).value[:]
    return values


def unexpected(key: str, kind: str) -> str:
    advice = f"defaults={{{key!r}: -1}}" if kind == "int64" else "features=['bounding_boxes']"
    return f"it has {key!r}, which the first records lack. To read that, pass {advice}."


@dataclass(frozen=True, eq=False, kw_only=True)
class Span(Field):
    """Cuts bytes out of a record of fixed length. A single byte is a label below `limit`."""

    start: int
    stop: int
    limit: int = 0
    shape: Shape = ()

    def decode(self, record: Record) -> Any:
        part = record.data[self.start : self.stop]
        if len(part) < self.stop - self.start:
            raise ValueError("the file is truncated here.")
        if self.limit and part[0] >= self.limit:
            raise ValueError(f"its label, {part[0]}, is out of range, so the file is corrupt.")
        return np.int64(part[0]) if self.limit else part


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageBytes(Field):
    """Takes the bytes of an image out of their feature, and out of any wrapping."""

    source: Values
    wrapping: str | None = None  # "base64" or "zlib"
    dtype: str = "string"
    shape: Shape = ()

    def decode(self, record: Record) -> bytes:
        data: bytes = record.of(self.source)
        if not data:
            raise ValueError(f"the feature {self.source.key!r} is empty.")
        try:
            if self.wrapping == "base64":
                return base64.b64decode(data.replace(b"\n", b"").rstrip(b"=") + b"==", b"-_")
            return zlib.decompress(data) if self.wrapping else data
        except (ValueError, zlib.error):
            raise ValueError(f"its image is not valid {self.wrapping}.") from None


@dataclass(frozen=True, eq=False, kw_only=True)
class Name(Field):
    """Reads a record's name. One that has none is called by its place."""

    source: Values
    dtype: str = "string"
    shape: Shape = ()
    on_request: bool = True

    def decode(self, record: Record) -> bytes:
        name = next(iter(record.of(self.source)), b"")
        return (name if isinstance(name, bytes) else b"%d" % name) or Place().decode(record)


@dataclass(frozen=True, eq=False, kw_only=True)
class OriginalSize(ImageSize):
    """Reads the size that an image had before it was resized, if it was."""

    source: Values

    def decode(self, record: Record) -> np.ndarray:
        stated = record.of(self.source)
        return stated[:2].astype(self.dtype) if len(stated) > 1 else super().decode(record)


@dataclass(frozen=True, eq=False, kw_only=True)
class Labels(Field):
    """Turns stored labels into class numbers, and checks them."""

    source: Field
    names: list[str] | None = None  # where the labels are text
    offset: int = 0
    table: list[int] | None = None  # the new number of each class
    limit: int | None = None  # the number of classes, if every label must be one of them
    places: list[int] | None = None  # for vectors: where each class's weight is stored

    def decode(self, record: Record) -> Any:
        stored = np.asarray(record.of(self.source), numpy_dtype(self.source.dtype))
        if self.names is not None:
            texts = [text.decode(errors="replace") for text in stored.flat]
            for text in set(texts) - set(self.names):
                raise ValueError(f"its label '{text}' is not among {option('class_names')}.")
            return np.array(list(map(self.names.index, texts)), "int64").reshape(stored.shape)[()]
        if stored.dtype.kind == "f" and not np.isfinite(stored).all():
            raise ValueError(NAN_LABEL)
        labels = stored
        if self.offset:
            for label in stored[(stored < self.offset) & (stored != -1)]:
                raise ValueError(
                    f"it has the label {label}, below {option('label_offset', self.offset)}. Pass "
                    "the number that the labels start from."
                )
            labels = np.where(stored == -1, stored, stored - self.offset)
        if self.places:
            self._looked_up(np.flatnonzero(labels))  # no class that is dropped may have weight
            return np.pad(labels, (0, 1))[self.places]
        if self.table:
            return self._looked_up(labels)[()]
        for label in stored[labels >= self.limit] if self.limit else ():
            raise ValueError(unnamed(label))
        return labels[()]

    def _looked_up(self, labels: np.ndarray) -> np.ndarray:
        table = np.array([*(self.table or ()), DROPPED])
        new = table[np.clip(labels, 0, len(table) - 1).astype("int64")]
        for label in labels[((new == DROPPED) | (labels % 1 != 0)) & (labels >= 0)]:
            raise ValueError(unnamed(label + self.offset))
        return np.where(labels < 0, labels, new).astype(labels.dtype)


def unnamed(label: object) -> str:
    return (
        f"its label {label} is not among {option('class_names')}. Name all the classes there, or "
        f"if the labels count from 1, pass {option('label_offset', 1)}."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxLabels(Field):
    """Gives a label for each box, which is 0 where none are stored."""

    sides: tuple[Values, ...]  # as for `Boxes`
    labels: Labels | None
    dtype: str = "int64"
    shape: Shape = (None,)

    def decode(self, record: Record) -> np.ndarray:
        counts = {len(record.of(side)) * len(self.sides) / 4 for side in self.sides}
        labels = record.of(self.labels) if self.labels else np.zeros(int(min(counts)), "int64")
        if counts != {len(labels)}:
            raise ValueError("its boxes' sides and labels differ in number.")
        return labels


@dataclass(frozen=True, eq=False, kw_only=True)
class Boxes(Field):
    """Reads boxes as pixel xyxy."""

    sides: tuple[Values, ...]  # a feature for each of the four, or one that holds them in turn
    box_format: str
    dtype: str = "float32"
    shape: Shape = (None, 4)

    def decode(self, record: Record) -> np.ndarray:
        count = len(record[BOX_LABELS])
        boxes = np.stack([record.of(side) for side in self.sides], 1).reshape(count, 4)
        boxes = boxes[:, [1, 0, 3, 2]] if self.box_format.endswith("yxyx") else boxes
        if self.box_format == "xywh":
            boxes[:, 2:] += boxes[:, :2]
        if self.box_format.startswith("rel_"):
            if not (np.abs(boxes) <= 2).all():
                raise ValueError("its boxes are not fractions of the image, as their keys require.")
            boxes *= np.array(record.size[::-1] * 2, "float32")
        if not (boxes[:, :2] <= boxes[:, 2:] + BOX_ROUNDING).all():
            raise ValueError("one of its boxes has xmin above xmax, or ymin above ymax.")
        return boxes
