"""Paints instance masks from their run lengths (see `runs.py`), inside a graph."""

from keras_augment.backend import Tensor
from keras_augment.data.checks import failing_because, require
from keras_augment.data.columns import CLASS_MASKS, Column, Deferred, Images, Offer, images_in, made
from keras_augment.data.images.runs import MISFIT
from keras_augment.data.index import Size
from keras_augment.data.lazy import tf
from keras_augment.data.loops import for_each
from keras_augment.engine.points import BOX_LABELS, INSTANCE_MASKS

RUNS = "instance_masks/runs"  # the column of the compressed strings, one for each object


def with_masks(offer: Offer, class_dtype: str) -> Offer:
    """Adds instance masks where there are run lengths, and class masks unless there are some."""
    if RUNS not in offer:
        return offer
    labels = offer[BOX_LABELS]
    instances = Deferred(
        lambda: InstanceMasks(made(offer[RUNS]), made(labels), images_in(offer).sizes), derived=True
    )
    classes = Deferred(lambda: _ClassMasks(instances.column, class_dtype), derived=True)
    return {CLASS_MASKS: classes, **offer, INSTANCE_MASKS: instances}


def class_dtype_for(class_count: int | None) -> str:
    """255 stays free, since it usually marks pixels to ignore."""
    return "uint8" if class_count and class_count < 255 else "int32"


class InstanceMasks(Images):
    """For each record, (objects, height, width) of 0 and 1. Stacking them adds empty masks."""

    dtype = "uint8"

    def __init__(self, runs: Column, labels: Column, sizes: Tensor) -> None:
        self._runs, self.labels, self.sizes = runs, labels, sizes

    def row(self, number: Tensor) -> Tensor:
        strings = self._runs.row(number)
        cause = "its instance masks and its boxes differ in number."
        strings = require(strings, tf.size(strings) == tf.size(self.labels.row(number)), cause)
        # TensorFlow's operations fail on an array of no masks, so one more is painted.
        return _painted(tf.concat([strings, [b""]], 0), tf.gather(self.sizes, number))[:-1]

    def most(self) -> Tensor:
        """The largest number of objects in any of the records."""
        return tf.shape(self.labels.stacked())[1]

    def _stacked(self, count: Tensor) -> Tensor:
        most = self.most()
        return for_each(lambda row: with_slots(self.row(row), 0, most), count, self.dtype)

    def _shape_at(self, size: Size, stacked: Tensor) -> tuple[int | None, ...]:
        return (None, None, *size)


def with_slots(masks: Tensor, axis: int, slots: Tensor) -> Tensor:
    """Adds empty masks along `axis`, or takes away the last ones."""
    masks = masks[(slice(None),) * axis + (slice(slots),)]
    shape = tf.unstack(tf.shape(masks))
    shape[axis] = slots - shape[axis]
    return tf.concat([masks, tf.zeros(shape, masks.dtype)], axis)  # much faster than `tf.pad`


class _ClassMasks(Images):
    """0 for the background, and elsewhere 1 more than the label of the last object there."""

    def __init__(self, instances: Column, dtype: str) -> None:
        assert isinstance(instances, InstanceMasks)
        self._instances, self.sizes, self.dtype = instances, instances.sizes, dtype

    def row(self, number: Tensor) -> Tensor:
        masks, labels = self._instances.row(number), self._instances.labels.row(number)
        classes = tf.cast(labels + 1, self.dtype)

        def paint(done: Tensor, canvas: Tensor) -> tuple[Tensor, Tensor]:
            return done + 1, tf.where(masks[done] > 0, classes[done], canvas)

        blank = tf.zeros(tf.shape(masks)[1:], self.dtype)
        _, canvas = tf.while_loop(lambda done, _: done < tf.size(labels), paint, (0, blank))
        return tf.ensure_shape(canvas, (None, None))[..., None]


def _painted(strings: Tensor, size: Tensor) -> Tensor:
    """Marks where each run starts, and sums down the columns, which is the way that runs go."""
    height, width = tf.unstack(tf.cast(size, tf.int64), 2)
    with failing_because(MISFIT):
        lengths = _run_lengths(strings)
    fits = (tf.reduce_sum(lengths, 1) == height * width) | (strings == b"")
    lengths = require(lengths, fits & tf.reduce_all(lengths >= 0, 1), MISFIT)

    starts = tf.cumsum(lengths, 1)
    found = tf.where((starts < height * width) & (strings != b"")[:, None])
    mask, start = found[:, 0], tf.gather_nd(starts, found)
    step = tf.cast(1 - found[:, 1] % 2 * 2, tf.uint8)  # up and down in turn; -1 wraps round
    count, y, x = tf.size(strings, tf.int64), start % height, start // height
    marks = tf.scatter_nd(tf.stack([mask, y, x], 1), step, [count, height, width])
    # A run may go on from the foot of one column at the head of the next.
    carried = tf.cumsum(tf.scatter_nd(tf.stack([mask, x], 1), step, [count, width]), 1, True)
    return tf.ensure_shape(tf.cumsum(marks, 1) + carried[:, None], (None, None, None))


def _run_lengths(strings: Tensor) -> Tensor:
    """A row for each string, filled up with zeros.

    A character, less 48, holds five bits of a signed number, lowest first, and a sixth that says
    whether more follow. From the fourth on, a number is the difference to the run two before it.
    """
    codes = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(strings), tf.uint8), tf.int64) - 48
    is_last = codes < 32
    digits = codes % 32 - 32 * tf.cast(is_last & (codes >= 16), tf.int64)
    number = tf.cumsum(tf.cast(is_last, tf.int64), exclusive=True)
    places = tf.range(tf.size(codes, tf.int64))
    shifts = 5 * (places - tf.gather(tf.math.segment_min(places, number), number))
    values = tf.math.segment_sum(tf.bitwise.left_shift(digits, shifts), number)

    count = tf.size(strings, tf.int64)
    owners = tf.repeat(tf.range(count), tf.strings.length(strings))
    rows = tf.RaggedTensor.from_value_rowids(
        values, tf.math.segment_min(owners, number), count, validate=False
    )
    columns = tf.reduce_max(rows.row_lengths()) // 2 * 2 + 1
    table = rows.to_tensor(shape=tf.stack([count, columns]))
    pairs = tf.cumsum(tf.reshape(table[:, 1:], (count, columns // 2, 2)), 1)
    lengths = tf.concat([table[:, :1], tf.reshape(pairs, (count, columns - 1))], 1)
    return lengths * tf.sequence_mask(rows.row_lengths(), columns, tf.int64)
