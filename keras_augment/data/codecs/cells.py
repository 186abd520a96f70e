"""Decodes the numbers and the text in a row of a Parquet file, or in a sample of a tar shard."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.arguments import describe
from keras_augment.data.codecs.computed import Computed
from keras_augment.data.codecs.features import BOX_ROUNDING
from keras_augment.data.core.fields import Place, Record, Shape, numpy_dtype
from keras_augment.data.core.problems import Unreadable
from keras_augment.targets.boxes import BOX_LABELS

Row = dict[str, Any]
Parser = Callable[[bytes], Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class Cell(Computed):
    """Reads one value of a row. The rest of `path` leads into its column's structs or JSON."""

    path: tuple[str, ...]
    parser: Parser | None = None  # for a column of bytes that stand for values
    default: Any = None
    is_bulky: bool = False  # whether it is an image or a mask, which some readings pass over
    dtype: str = "string"
    shape: Shape = ()

    @property
    def key(self) -> str:
        return ".".join(self.path)

    def stored_in(self, row: Row) -> Any:
        return row.get(self.path[0])

    def value_in(self, row: Row) -> Any:
        """Returns plain Python values, or None if the row has none."""
        value = self.stored_in(row)
        if isinstance(value, Unreadable):
            raise ValueError(value.cause)
        if self.parser and value is not None:
            try:
                value = self.parser(value)
            except ValueError as error:
                raise ValueError(f"its {self.path[0]!r} cannot be parsed ({error}).") from None
        for part in self.path[1:]:
            value = _inside(value, part)
        return value

    def decode(self, record: Record) -> Any:
        value = self.value_in(record.data)
        if type(value) is int and self.dtype == "int64" and not self.shape and abs(value) < 2**63:
            return np.int64(value)  # as most labels are
        if (value is None or (isinstance(value, float) and value != value)) and (
            value := self.default
        ) is None:
            raise ValueError(
                f"it has no {self.key!r}, or only NaN. If that is right, pass "
                f"defaults={{{self.key!r}: value}}."
            )
        if self.dtype == "string" and not self.shape:
            return _as_text(value)
        array = _without_loss(value, self.dtype)
        if array is not None and not array.size and self.shape[:1] == (None,):
            array = array.reshape([side or 0 for side in self.shape])
        if array is None or array.ndim != len(self.shape):
            raise ValueError(
                f"its {self.key!r} is {describe(value)}, unlike the first records' {self.dtype} "
                f"of shape {self.shape}. If it may have fractions, pass "
                f"defaults={{{self.key!r}: 0.0}}."
            )
        if any(
            known not in (None, own) for known, own in zip(self.shape, array.shape, strict=True)
        ):
            raise ValueError(
                f"its {self.key!r} has the shape {array.shape}, but the first records' has "
                f"{self.shape}. If its length varies, pass defaults={{{self.key!r}: []}}."
            )
        return array[()]


def _inside(value: Any, name: str) -> Any:
    """A list of structs gives the list of their values."""
    if isinstance(value, list):
        return [_inside(each, name) for each in value]
    return value.get(name) if isinstance(value, dict) else None


def _as_text(value: Any) -> bytes:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")


def _without_loss(value: Any, dtype: str) -> np.ndarray | None:
    """Returns None if the values are ragged, or would lose something in this dtype."""
    if dtype == "string":
        is_flat = isinstance(value, list) and all(isinstance(v, str | bytes) for v in value)
        return np.array(list(map(_as_text, value)), object) if is_flat else None
    try:
        stored = np.asarray(value)
    except ValueError:
        return None
    if stored.dtype.kind not in "biuf":
        return None
    with np.errstate(all="ignore"):
        array = stored.astype(numpy_dtype(dtype))
    return array if "float" in dtype or (array == stored).all() else None


@dataclass(frozen=True, eq=False, kw_only=True)
class CellName(Cell):
    """Reads a record's name. One that has none is called by its place."""

    on_request: bool = True

    def decode(self, record: Record) -> bytes:
        name = self.value_in(record.data)
        return Place().decode(record) if name in (None, "") else _as_text(name)


@dataclass(frozen=True, eq=False, kw_only=True)
class Stacked(Computed):
    """Makes a vector of several cells' numbers."""

    cells: tuple[Cell, ...]
    dtype: str = "float32"

    @classmethod
    def of(cls, name: str, cells: list[Cell]) -> "Stacked":
        if not cells or any(cell.shape or cell.dtype == "string" for cell in cells):
            raise ValueError(f"The keys of the feature {name!r} must each hold one number.")
        return cls(cells=tuple(cells), shape=(len(cells),))

    def decode(self, record: Record) -> np.ndarray:
        return np.array([cell.decode(record) for cell in self.cells], self.dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class NoClasses(Computed):
    """Gives the label 0 to each of a record's boxes."""

    boxes: Cell
    dtype: str = "int64"
    shape: Shape = (None,)

    def decode(self, record: Record) -> np.ndarray:
        return np.zeros(len(record.of(self.boxes)), self.dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class CellBoxes(Computed):
    """Reads a list of boxes as pixel xyxy."""

    source: Cell
    box_format: str
    dtype: str = "float32"
    shape: Shape = (None, 4)

    def decode(self, record: Record) -> np.ndarray:
        boxes = as_corners(record.of(self.source), self.box_format)
        if len(boxes) != len(record[BOX_LABELS]):
            raise ValueError("its boxes and their labels differ in number.")
        if self.box_format.startswith("rel_"):
            if not (np.abs(boxes) <= 2).all():
                raise ValueError(f"its boxes are not fractions, as {self.box_format!r} says.")
            boxes *= np.array(record.size[::-1] * 2, "float32")
        if not (boxes[:, :2] <= boxes[:, 2:] + BOX_ROUNDING).all():
            raise ValueError(
                f"read as {self.box_format!r}, one of its boxes ends before it starts."
            )
        images: Any = record.format.images
        is_turned = len(boxes) and images.wanted and images.as_file(record)[1] > 4
        if is_turned and (boxes[:, 2:] > np.multiply(record.size[::-1], 1.05) + 1).any():
            raise ValueError(
                "its boxes do not fit its image once that is turned upright by its EXIF tag. If "
                "they were drawn on it as it is stored, add columns with that width and height."
            )
        return boxes


def as_corners(boxes: np.ndarray, box_format: str) -> np.ndarray:
    """Returns a copy as xyxy, in the same unit."""
    starts, ends = boxes[:, :2], boxes[:, 2:]
    if box_format.endswith("center_xywh"):
        return np.hstack([starts - ends / 2, starts + ends / 2])
    if box_format.endswith("xywh"):
        return np.hstack([starts, starts + ends])
    return boxes[:, [1, 0, 3, 2] if box_format.endswith("yxyx") else [0, 1, 2, 3]]
