"""Describes a format as plain data: a field for each key, which can decode one record's value."""

import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from keras_augment.data.core.index import Size
from keras_augment.targets.table import BUILT_IN

NAMES, ORIGINAL_SIZES = "names", "original_sizes"
IMAGE_IDS = "image_ids"  # of a COCO set
RUNS = "instance_masks/runs"  # a string of COCO's compressed run lengths for each object

Shape = tuple[int | None, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Field:
    """Says how one key is stored. Its subclasses, in `codecs/`, are the kinds of field."""

    dtype: str  # "string" for text, which is decoded to bytes
    shape: Shape  # of one record's array
    on_request: bool = False  # whether a record has it only when its key is asked for
    is_derived: ClassVar[bool] = False  # whether it is computed from others, and so never stored

    def decode(self, record: "Record") -> Any:
        """Returns the record's array. Raises a ValueError that gives the cause if it is damaged."""
        raise NotImplementedError

    def undecoded(self, record: "Record") -> Any:
        """Returns the value in the form that costs least to copy, such as a JPEG's bytes."""
        return record.of(self)

    def shape_at(self, size: Size | None) -> Shape:
        """Returns `shape` for records whose images are known to have this size."""
        return self.shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Images(Field):
    """Holds images, clips or masks, whose size is known before their pixels are decoded."""

    on_grid: bool = True  # whether they have the size of the record's main image

    def size(self, record: "Record") -> Size:
        return record.size

    def shape_at(self, size: Size | None) -> Shape:
        return (*self.shape[:-3], *size, self.shape[-1]) if size and self.on_grid else self.shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Place(Field):
    """Names a record by its file and its number there, as in "test_batch.bin:17"."""

    dtype: str = "string"
    shape: Shape = ()
    on_request: bool = True
    is_derived = True

    def decode(self, record: "Record") -> bytes:
        file, number = record.place
        return f"{os.path.basename(file)}:{number}".encode(errors="surrogateescape")


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageSize(Field):
    """Gives the height and width of a record's image."""

    dtype: str = "int32"
    shape: Shape = (2,)
    on_request: bool = True

    def decode(self, record: "Record") -> np.ndarray:
        return np.array(record.size, self.dtype)


@dataclass(frozen=True)
class Format:
    """Holds the field of each key. The keys are flat, such as "bounding_boxes/labels"."""

    fields: dict[str, Field]
    absent: dict[str, str] = field(default_factory=dict)  # features that no Example may have

    def __post_init__(self) -> None:
        self.fields.setdefault(ORIGINAL_SIZES, ImageSize())
        self.fields.setdefault(NAMES, Place())

    def __getitem__(self, key: str) -> Field:
        return self.fields[key]

    @property
    def images(self) -> Images:
        images = self["images"]
        assert isinstance(images, Images)
        return images

    @property
    def usual(self) -> list[str]:
        """The keys that a record has without their being asked for."""
        return [key for key, each in self.fields.items() if not each.on_request]

    @property
    def stored(self) -> list[str]:
        """The keys that a copy must keep, since the others are computed from them."""
        return [key for key, each in self.fields.items() if not each.is_derived]


class Record:
    """Decodes one record's fields as they are asked for, each only once.

    `data` is what the index has for it: its stored bytes, or its row in a list.
    """

    def __init__(self, format: Format, data: Any, place: tuple[str, int | None] = ("", 0)) -> None:
        self.format, self.data, self.place = format, data, place
        self.message: Any = None  # the parsed bytes, which the fields share
        self._decoded: dict[Field, Any] = {}

    def __getitem__(self, key: str) -> Any:
        return self.of(self.format[key])

    def of(self, field: Field) -> Any:
        if field not in self._decoded:
            self._decoded[field] = field.decode(self)
        return self._decoded[field]

    def arrays(self, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """Returns the arrays of these keys, or by default of the usual ones."""
        return {key: self[key] for key in (self.format.usual if keys is None else keys)}

    @functools.cached_property
    def size(self) -> Size:
        return self.format.images.size(self)


def is_plane(key: str, field: Field) -> bool:
    """Returns whether this is the image or a mask, which is resized with it and never padded."""
    return key in BUILT_IN and BUILT_IN[key].is_plane and isinstance(field, Images)


@functools.cache
def numpy_dtype(dtype: str) -> np.dtype:
    return np.dtype(object if dtype == "string" else dtype)
