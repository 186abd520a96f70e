"""Runs a batch of large images a few at a time, so that on a CPU each stays in cache."""

from collections.abc import Callable
from dataclasses import replace

from keras_augment.backend import Tensor, ops
from keras_augment.engine.batch import Batch

_CHUNK_VALUES = 2**19  # pixels times channels
_KEYS = "/keys"


def in_chunks(run: Callable[[Batch], Batch], batch: Batch) -> Batch:
    """`run(batch)`, for a `run` that treats each image by itself and leaves no move pending."""
    images = batch.arrays["images"]
    # A gradient cannot leave a compiled TensorFlow loop. Integers have none, and tf.data takes none.
    if not ops.tuned or ("int" not in ops.dtype(images) and not ops.in_dataset(images)):
        return run(batch)
    count, height, width, channels = ops.shape(images)
    rows = max(1, _CHUNK_VALUES // (height * width * channels))
    if isinstance(count, int):
        if count <= 2 * rows:
            return run(batch)
        rows = next((r for r in range(rows, rows // 2, -1) if count % r == 0), rows)
    elif rows > 8:
        return run(batch)
    chunks = (count + rows - 1) // rows
    ragged = not isinstance(count, int) or count % rows

    def split(array: Tensor) -> Tensor:
        if ragged:
            array = ops.take(array, ops.minimum(ops.arange(chunks * rows), count - 1))
        return ops.reshape(array, (chunks, rows, *ops.shape(array)[1:]))

    def join(array: Tensor) -> Tensor:
        array = ops.reshape(array, (chunks * rows, *ops.shape(array)[2:]))
        return array[:count] if ragged else array

    def run_chunk(arrays: dict[str, Tensor]) -> dict[str, Tensor]:
        arrays = dict(arrays)
        image_keys = arrays.pop(_KEYS)
        return dict(run(replace(batch, arrays=arrays, keys=image_keys, drawn={})).arrays)

    parts = {name: split(array) for name, array in {**batch.arrays, _KEYS: batch.keys}.items()}
    arrays = {name: join(array) for name, array in ops.map_rows(run_chunk, parts).items()}
    size = batch.size.of(*ops.shape(arrays["images"])[1:3])
    return replace(batch, arrays=arrays, size=size)
