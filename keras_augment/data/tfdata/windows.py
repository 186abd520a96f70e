"""Warps images of any size to a fixed one in the native kernel, and reads only what that needs."""

import functools

import tensorflow as tf

from keras_augment.backend import Arrays, Tensor
from keras_augment.data.tfdata.columns import Images, Window
from keras_augment.data.tfdata.copies import for_each_copy
from keras_augment.data.tfdata.loops import OfRow, for_each_kind, require
from keras_augment.engine.feeding import Draws, Stages


def warped(
    stages: Stages, name: str, images: Images, group: Draws, copies: int, *, reduced: bool
) -> Arrays | None:
    """For each view, a batch of one for each image or for each of its copies, stacked.

    `group` has the size of each record, and an id for each copy. None is returned unless the kernel
    can do this, and for masks, which are decoded whole, unless that gains.
    """
    is_main = name == "images"
    if not (is_main or (stages.kinds[name].holds_classes and images.in_memory is not None)):
        return None
    if (warps := stages.windowed(name, images.dtype, group, reduced=reduced)) is None:
        return None
    from keras_augment.native.tensorflow_op import Job, run

    def locate() -> tuple[Tensor, Tensor | None]:
        job = Job.for_table(warps.window, group.like)
        found = tf.reshape(run({"": job}, warps.inputs(group))[""], (-1, copies, 5))
        least, most = tf.reduce_min(found, 1), tf.reduce_max(found, 1)
        boxes = tf.cast(tf.concat([least[:, :2], most[:, 2:4]], 1), tf.int32)
        return boxes, least[:, 4] if reduced else None

    def jobs_for(window: Window) -> dict[str, Job]:
        formulas = warps.formulas.items()
        return {view: Job.for_images(own, script, *window) for view, (script, own) in formulas}

    (epoch, ids), sizes = group.seeds, tf.stack(group.size, 1)
    if not is_main:
        cause = f"A record's {name!r} does not have the size of its image."
        ids = require(ids, images.sizes == sizes, cause)
    if held := images.in_memory:  # the kernel reads a cache itself, a whole group at a time
        places = tf.repeat(tf.concat([held.starts[:, None], held.shapes], 1), copies, 0)
        inputs = warps.inputs(group._replace(seeds=(epoch, ids)))
        lead = (-1, 1) if copies == 1 else (-1, copies, 1)
        results = run(jobs_for((held.values, places)), inputs)
        return {view: tf.reshape(x, (*lead, *x.shape[1:])) for view, x in results.items()}

    dtypes = {view: script.dtype for view, (script, _) in warps.formulas.items()}

    def of_row(read: OfRow, row: Tensor) -> Arrays:
        jobs, size = jobs_for(read(row)), tf.unstack(tf.gather(sizes, row), 2)

        def copy(place: Tensor) -> Arrays:
            one = group._replace(seeds=(epoch, tf.gather(ids, place)), size=tuple(size))
            return run(jobs, warps.inputs(one))

        return for_each_copy(copy, row, copies, dtypes)

    kinds = [(rows, functools.partial(of_row, read)) for rows, read in images.windows(locate)]
    return for_each_kind(kinds, tf.shape(sizes)[0], dtypes)
