"""Runs a batch of large images a few at a time, so that on a CPU each stays in cache."""

from collections.abc import Callable
from dataclasses import replace

from keras_augment.backend import Tensor, ops
from keras_augment.engine.plan.batch import Batch

_CHUNK_VALUES = 2**19  # pixels times channels
_SMALLEST_SHARE = 8  # chunks under this share of that cost more than they save
_KEYS = "/keys"


def in_chunks(run: Callable[[Batch], Batch], batch: Batch) -> Batch:
    """`run(batch)`, for a `run` that treats each image by itself."""
    images = batch.arrays["images"]
    # A gradient cannot leave a compiled TensorFlow loop. Integers have none, nor has tf.data.
    if not ops.may_loop or ("int" not in ops.dtype(images) and not ops.in_dataset(images)):
        return run(batch)
    count, height, width, channels = ops.shape(images)
    most = max(1, _CHUNK_VALUES // (height * width * channels))
    known = isinstance(count, int)
    rows = next(r for r in range(most, 0, -1) if count % r == 0) if known else 1
    if rows * _SMALLEST_SHARE < most or (known and count <= 2 * most):
        return run(batch)

    def split(array: Tensor) -> Tensor:
        return ops.reshape(array, (count // rows, rows, *ops.shape(array)[1:]))

    def join(array: Tensor) -> Tensor:
        return ops.reshape(array, (count, *ops.shape(array)[2:]))

    def run_chunk(arrays: dict[str, Tensor]) -> dict[str, Tensor]:
        arrays = dict(arrays)
        image_keys = arrays.pop(_KEYS)
        return dict(run(replace(batch, arrays=arrays, keys=image_keys, drawn={})).resolved().arrays)

    parts = {name: split(array) for name, array in {**batch.arrays, _KEYS: batch.keys}.items()}
    arrays = {name: join(array) for name, array in ops.map_rows(run_chunk, parts).items()}
    size = batch.size.of(*ops.shape(arrays["images"])[1:3])
    return replace(batch, arrays=arrays, size=size)
