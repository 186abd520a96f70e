"""Warps images of any size to a fixed one, decoding only the part that the warp reads.

The native kernel takes windows of any size. Without it, the draws are compiled with the image's
size as a value, and XLA takes windows whose sides are padded to a power of two. So there is no
compilation for each size.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.data.columns import Images, Window
from keras_augment.data.lazy import tf
from keras_augment.data.loops import OfRow, for_each, for_each_kind
from keras_augment.data.tfdata.functions import dtypes_of
from keras_augment.engine import natively, sampling
from keras_augment.engine.batch import Batch, saturate
from keras_augment.engine.compiling import Compiler
from keras_augment.engine.geometry import Size
from keras_augment.engine.reach import reach
from keras_augment.engine.spec import IMAGE
from keras_augment.engine.stretch import Given, Stretch
from keras_augment.native.formula import Formula
from keras_augment.native.script import Script

_PADDED_SIDES = [2**power for power in range(8, 31)]


@dataclass(frozen=True)
class Windowed:
    """Takes images through a head that is a single warp. Integer pixels stay integers."""

    head: Stretch
    compiled: Compiler
    reduced: bool  # whether a JPEG may be decoded at a fraction of its size

    def __call__(self, images: Images, seeded: Given) -> Tensor:
        """A batch of one for each image, stacked. `seeded` holds the group's seeds and levels."""
        epoch, ids = seeded.seeds
        columns = [*tf.unstack(images.sizes, 2, axis=1), ids]
        # No pixel is decoded yet, so the ids stand for the group's arrays.
        group = seeded._replace(
            arrays={"ids": ids}, lead=(tf.size(ids), 1), size=(columns[0], columns[1])
        )
        if natively.is_possible(self.head, group):
            found, warp = self._with_kernel(group)
        else:
            found, warp = self._locate_each(group)["found"], self._sample_padded

        def warped(window: OfRow, row: Tensor) -> Tensor:
            height, width, id_ = (tf.gather(column, row) for column in columns)
            one = Given({}, (epoch, id_[None]), (1, 1), (height, width), group.levels)
            return warp(window(row), one)["images"]

        boxes, shrinks = tf.cast(found[:, :4], tf.int32), found[:, 4]
        kinds = images.windows(boxes, shrinks if self.reduced else None)
        dtype = dtypes_of(partial(warped, kinds[-1][1]))
        return for_each_kind([(rows, partial(warped, w)) for rows, w in kinds], tf.size(ids), dtype)

    def _with_kernel(self, group: Given) -> tuple[Tensor, Callable[[Window, Given], Arrays]]:
        from keras_augment.native import tensorflow_op

        channels, formula = self.head.plan.before.channels, Formula()
        assert channels
        with natively.noting(formula, self.head, group) as (head, one):
            assert one.size
            batch = head.batch_after(one)
            locating = formula.encoded(self._locate(batch, Size.of(*one.size)))
            source = Script(Size.of(*one.size), channels, "uint8")
            script = batch.updated({"images": source}).resolved().arrays["images"]
            warping = natively.formula_of(formula, script)

        def warp(window: Window, one: Given) -> Arrays:
            jobs = {"images": tensorflow_op.Job(warping, window[0][None])}
            columns = natively.columns_of(one)
            return tensorflow_op.run(jobs, columns, self._sample_padded, (window, one), window[1])

        jobs = {"found": tensorflow_op.Job(locating, group.like)}
        columns = natively.columns_of(group)
        return tensorflow_op.run(jobs, columns, self._locate_each, [group])["found"], warp

    def _locate(self, batch: Batch, size: Size) -> list[Tensor]:
        """The top, left, bottom and right of the window to decode, and how far it may shrink."""
        if not batch.pending:
            raise AssertionError("A step that fixes the size must leave a move.")
        blends = batch.sampling == "bilinear"
        left, top, right, bottom = map(ops.floor, reach(batch.pending, batch.size, not blends))
        ends = ops.minimum(bottom + 2, size.height), ops.minimum(right + 2, size.width)
        return [top, left, *ends, _shrink(batch) if self.reduced and blends else 1.0]

    def _locate_each(self, group: Given) -> Arrays:
        assert group.size
        (epoch, ids), (heights, widths) = group.seeds, group.size

        def locate(one: Given) -> Tensor:
            assert one.size
            found = self._locate(self.head.batch_after(one), Size.of(*one.size))
            return tf.stack([tf.reshape(value, []) for value in found])

        def of_row(row: Tensor) -> Tensor:
            size = heights[row], widths[row]
            one = Given({}, (epoch, ids[row][None]), (1, 1), size, group.levels)
            return self.compiled("locate", locate, one)

        return {"found": tf.ensure_shape(for_each(of_row, tf.size(ids), "float32"), (None, 5))}

    def _sample_padded(self, window: Window, one: Given) -> Arrays:
        pixels, view = window
        filled, channels = tf.shape(pixels)[:2], pixels.shape[2]
        spare = tf.gather(_PADDED_SIDES, tf.searchsorted(_PADDED_SIDES, filled)) - filled
        rows = tf.reshape(pixels, (filled[0], -1))  # padding two axes is much faster than three
        rows = tf.pad(rows, [[0, spare[0]], [0, spare[1] * channels]])
        padded = tf.reshape(rows, (filled[0] + spare[0], -1, channels))
        return {"images": self.compiled("sample", self._sample, padded, filled, view, one)}

    def _sample(self, padded: Tensor, filled: Tensor, view: Tensor, one: Given) -> Tensor:
        batch, dtype, ratio = self.head.batch_after(one), ops.dtype(padded), view[2]

        def shifted(position: Tensor, axis: int) -> Tensor:
            if self.reduced:
                position = (position + 0.5) / ops.cast(ratio, "float32") - 0.5
            last = ops.cast(filled[axis], "float32") - ops.cast(ratio > 1, "float32")
            return ops.clip(position - ops.cast(view[axis], "float32"), 0.0, last)

        trace, fits = batch.trace(), batch.fill_fits(IMAGE, dtype)
        trace = replace(trace, x=shifted(trace.x, 1), y=shifted(trace.y, 0))
        padded = padded if fits else ops.cast(padded, "float32")
        blend = batch.sampling == "bilinear"
        warped = sampling.sample(padded[None], trace, blend=blend, filled=(filled[0], filled[1]))
        return saturate(warped, dtype) if fits and dtype.startswith("uint") else warped


def _shrink(batch: Batch) -> Tensor:
    """Source pixels from one output pixel to the next, at the centre, along the denser axis."""
    y, x = (side // 2 for side in batch.size)
    points = [x, max(x - 1, 0), x], [y, y, max(y - 1, 0)]
    trace = batch.trace(points=(ops.constant([[points[0]]]), ops.constant([[points[1]]])))

    def step(neighbour: int) -> Tensor:
        across, down = (at[..., 0] - at[..., neighbour] for at in (trace.x, trace.y))
        return ops.sqrt(across * across + down * down)

    return ops.minimum(step(1), step(2))
