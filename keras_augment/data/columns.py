"""What a decoder makes of a group of records: a column for each key, with an array per record.

A column does its work only when it is asked for a row or for the whole stack. So images' sizes are
known before their pixels are decoded, and targets that nobody wants cost little.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from keras_augment.backend import Tensor
from keras_augment.data.checks import require
from keras_augment.data.index import Size
from keras_augment.data.lazy import tf
from keras_augment.data.loops import OfRow, for_each
from keras_augment.engine.points import BOX_LABELS

Window = tuple[Tensor, Tensor]

CLASS_MASKS = "segmentation_masks"
NAMES, ORIGINAL_SIZES = "names", "original_sizes"
IMAGE_IDS = "image_ids"  # of a COCO set


def padding_for(key: str, dtype: Any) -> Tensor:
    """What a batch fills shorter arrays up with: 0 or "", but -1 where 0 would be a class."""
    is_class = key in ("labels", BOX_LABELS) and dtype.is_integer
    return tf.constant(-1, dtype) if is_class else tf.zeros([], dtype)


class Column:
    """One array for each record of a group."""

    def row(self, number: Tensor) -> Tensor:
        """One record's array, just as it is stored."""
        raise NotImplementedError

    def stacked(self) -> Tensor:
        """All the arrays, along a new first axis."""
        raise NotImplementedError


@dataclass
class Deferred:
    """A column that is not even set up until somebody wants it."""

    make: Callable[[], Column]
    on_request: bool = False  # whether a record lacks it, unless it is asked for by its key
    derived: bool = False  # whether it follows from the other columns, so that no copy stores it

    @functools.cached_property
    def column(self) -> Column:
        return self.make()


Columns = dict[str, Column]
Offer = dict[str, Column | Deferred]
Decoder = Callable[[Tensor], Offer]  # takes what an index gives for each record of a group


def made(offered: Column | Deferred) -> Column:
    return offered.column if isinstance(offered, Deferred) else offered


def usual_keys(offer: Offer) -> list[str]:
    return [key for key, each in offer.items() if not getattr(each, "on_request", False)]


def taken(offer: Offer, keys: Iterable[str] | None = None) -> Columns:
    return {key: made(offer[key]) for key in (usual_keys(offer) if keys is None else keys)}


def images_in(offer: Mapping[str, Column | Deferred]) -> "Images":
    images = made(offer["images"])
    assert isinstance(images, Images)
    return images


@dataclass(frozen=True)
class Fixed(Column):
    """Arrays that all have one shape."""

    arrays: Tensor

    def row(self, number: Tensor) -> Tensor:
        return tf.gather(self.arrays, number)

    def stacked(self) -> Tensor:
        return self.arrays


@dataclass(frozen=True)
class Varying(Column):
    """Arrays of different shapes, which lie flat in `values`. Stacking them pads them."""

    values: Tensor
    starts: Tensor  # int64, as are the shapes
    shapes: Tensor
    known_shape: Sequence[int | None]
    key: str  # in a batch, which decides the padding

    def row(self, number: Tensor) -> Tensor:
        start, shape = tf.gather(self.starts, number), tf.gather(self.shapes, number)
        flat = tf.slice(self.values, start[None], tf.reduce_prod(shape, keepdims=True))
        return tf.ensure_shape(tf.reshape(flat, shape), self.known_shape)

    def stacked(self) -> Tensor:
        largest = tf.reduce_max(self.shapes, 0)
        padding = padding_for(self.key, self.values.dtype)

        def padded(number: Tensor) -> Tensor:
            spare = largest - tf.gather(self.shapes, number)
            array = tf.pad(self.row(number), spare[:, None] * [0, 1], constant_values=padding)
            return tf.ensure_shape(array, self.known_shape)

        return for_each(padded, tf.size(self.starts), self.values.dtype)


@dataclass(frozen=True)
class Checked(Column):
    """A column whose faults matter only to those who read it. `check` may fail on an array."""

    column: Column
    check: Callable[[Tensor], Tensor]

    def row(self, number: Tensor) -> Tensor:
        return self.check(self.column.row(number))

    def stacked(self) -> Tensor:
        return self.check(self.column.stacked())


class Images(Column):
    """Images or masks. They are never padded, so only those of one size can be stacked."""

    sizes: Tensor  # an int32 height and width for each
    dtype: str
    on_grid = True  # whether they have the sizes of the records' main images

    def stacked(self, size: Size | None = None) -> Tensor:
        """With `size`, the result has that static size, and an image of any other is an error."""
        size = size if self.on_grid else None
        wanted = self.sizes[:1] if size is None else tf.constant([size])
        others = "of another size" if size is None else f"{size[0]}x{size[1]}"
        count = require(
            tf.shape(self.sizes)[0],
            tf.reduce_all(self.sizes == wanted, 1),
            *("the image is ", self.sizes[:, 0], "x", self.sizes[:, 1]),
            f", but others are {others}. To batch them, add a crop or resize to the pipeline.",
        )
        images = self._stacked(count)
        return images if size is None else tf.ensure_shape(images, self._shape_at(size, images))

    def _shape_at(self, size: Size, stacked: Tensor) -> tuple[int | None, ...]:
        return (*stacked.shape[:-3], *size, stacked.shape[-1])

    def _stacked(self, count: Tensor) -> Tensor:
        return for_each(self.row, count, self.dtype)

    def windows(self, boxes: Tensor, shrinks: Tensor | None) -> list[tuple[Tensor, OfRow]]:
        """For each way of reading them, the rows that go that way and a function of such a row.

        It gives pixels that cover the row's box (top, left, bottom, right; exclusive ends), and
        may be up to its `shrinks` times smaller than stored. With them it gives their view: their
        top and left in the shrunken image, and the factor used.
        """
        corners, sides = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
        views = tf.pad(corners, [[0, 0], [0, 1]], constant_values=1)
        starts, shapes = views * [1, 1, 0], tf.pad(sides, [[0, 0], [0, 1]], constant_values=-1)

        def cut(number: Tensor) -> Window:
            image = self.row(number)
            pixels = tf.slice(image, tf.gather(starts, number), tf.gather(shapes, number))
            return tf.ensure_shape(pixels, (None, None, image.shape[2])), tf.gather(views, number)

        return [(tf.range(tf.shape(boxes)[0]), cut)]


def stack(columns: Mapping[str, Column], size: Size | None) -> dict[str, Tensor]:
    return {
        name: column.stacked(size) if isinstance(column, Images) else column.stacked()
        for name, column in columns.items()
    }
