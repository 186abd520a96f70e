"""Warps images of any size to a fixed one in the native kernel, and reads only what that needs."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from keras_augment.backend import Arrays, Tensor, ops
from keras_augment.data.tfdata.columns import Images, Window
from keras_augment.data.tfdata.copies import for_each_copy
from keras_augment.data.tfdata.loops import OfRow, for_each_kind, require
from keras_augment.engine import natively
from keras_augment.engine.batch import Batch
from keras_augment.engine.geometry import Size
from keras_augment.engine.reach import reach
from keras_augment.engine.spec import MASK
from keras_augment.engine.stretch import Given, Stretch
from keras_augment.native import kernel
from keras_augment.native.formula import Formula
from keras_augment.native.script import Script


@dataclass(frozen=True)
class Windowed:
    """Takes a group's images through heads that are each a single warp. All share one decoding."""

    heads: Mapping[str, Stretch]  # by view
    group: Given  # the seeds and levels, with an id for each copy of each record
    sizes: Tensor  # of each record
    copies: int
    reduced: bool  # whether a JPEG may be decoded at a fraction of its size

    @property
    def _given(self) -> Given:
        # No pixel is decoded yet, so the ids stand for the group's arrays.
        ids, size = self.group.seeds[1], (self.sizes[:, 0], self.sizes[:, 1])
        return self.group._replace(arrays={"ids": ids}, lead=(1, 1), size=size)

    def takes(self, name: str, images: Images) -> bool:
        """Whether the kernel can, and for masks, which are decoded whole, whether that gains."""
        heads = self.heads.values()
        is_mask = all(head.plan.before.kinds[name] == MASK for head in heads)
        return (
            (name == "images" or (is_mask and images.in_memory is not None))
            and images.dtype in (kernel.DTYPES if is_mask else kernel.IMAGE_DTYPES)
            and all(
                head.parts[0].native and natively.is_possible(head, self._given) for head in heads
            )
        )

    def __call__(self, name: str, images: Images, channels: int) -> Arrays:
        """For each view, a batch of one for each image or for each of its copies, stacked."""
        from keras_augment.native.tensorflow_op import Job, run

        formula, given = Formula(), self._given
        scripts, formulas, windows = {}, {}, []
        for view, whole_head in self.heads.items():
            with natively.noting(formula, whole_head, given) as (head, one):
                assert one.size
                size = Size.of(*one.size)
                batch, source = head.batch_after(one), Script(size, channels, images.dtype)
                scripts[view] = head.wanted(batch.updated({name: source}))[name]
                formulas[view] = natively.formula_of(formula, scripts[view])
                windows.append(self._window(batch, size))

        def locate() -> tuple[Tensor, Tensor | None]:
            job = Job.for_table(formula.encoded(_union(windows)), given.like)
            found = tf.reshape(run({"": job}, natively.columns_of(given))[""], (-1, self.copies, 5))
            least, most = tf.reduce_min(found, 1), tf.reduce_max(found, 1)
            boxes = tf.cast(tf.concat([least[:, :2], most[:, 2:4]], 1), tf.int32)
            return boxes, least[:, 4] if self.reduced else None

        epoch, ids = given.seeds
        if name != "images":
            cause = f"A record's {name!r} does not have the size of its image."
            ids = require(ids, images.sizes == self.sizes, cause)
        dtypes = {view: script.dtype for view, script in scripts.items()}

        def jobs_for(window: Window) -> dict[str, Job]:
            return {
                view: Job.for_images(formulas[view], scripts[view], *window) for view in scripts
            }

        if held := images.in_memory:  # the kernel reads a cache itself, a whole group at a time
            places = tf.repeat(tf.concat([held.starts[:, None], held.shapes], 1), self.copies, 0)
            columns = natively.columns_of(given._replace(seeds=(epoch, ids)))
            lead = (-1, 1) if self.copies == 1 else (-1, self.copies, 1)
            results = run(jobs_for((held.values, places)), columns)
            return {view: tf.reshape(x, (*lead, *x.shape[1:])) for view, x in results.items()}

        def warped(read: OfRow, row: Tensor) -> Arrays:
            jobs, size = jobs_for(read(row)), tf.unstack(tf.gather(self.sizes, row), 2)

            def copy(place: Tensor) -> Arrays:
                one = given._replace(seeds=(epoch, tf.gather(ids, place)), size=tuple(size))
                return run(jobs, natively.columns_of(one))

            return for_each_copy(copy, row, self.copies, dtypes)

        kinds = [(rows, functools.partial(warped, read)) for rows, read in images.windows(locate)]
        return for_each_kind(kinds, tf.shape(self.sizes)[0], dtypes)

    def _window(self, batch: Batch, size: Size) -> list[Tensor]:
        """The top, left, bottom and right of the window to decode, and how far it may shrink."""
        if not batch.pending:
            raise AssertionError("A step that fixes the size must leave a move.")
        blends = batch.sampling not in ("whole", "nearest")
        left, top, right, bottom = map(ops.floor, reach(batch.pending, batch.size, not blends))
        ends = ops.minimum(bottom + 2, size.height), ops.minimum(right + 2, size.width)
        return [top, left, *ends, _shrink(batch) if self.reduced and blends else 1.0]


def _union(windows: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    extremes = [np.minimum] * 2 + [np.maximum] * 2 + [np.minimum]  # which a formula notes
    return list(map(functools.reduce, extremes, zip(*windows, strict=True)))


def _shrink(batch: Batch) -> Tensor:
    """Source pixels from one output pixel to the next, at the centre, along the denser axis."""
    y, x = (side // 2 for side in batch.size)
    points = [x, max(x - 1, 0), x], [y, y, max(y - 1, 0)]
    trace = batch.trace(points=(ops.constant([[points[0]]]), ops.constant([[points[1]]])))

    def step(neighbour: int) -> Tensor:
        across, down = (at[..., 0] - at[..., neighbour] for at in (trace.x, trace.y))
        return ops.sqrt(across * across + down * down)

    return ops.minimum(step(1), step(2))
