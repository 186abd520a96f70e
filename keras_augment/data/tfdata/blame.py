"""Has Python raise the error for a record that a graph has failed on.

Python is not always there to be called: a tf.data service worker runs the graph without it, and a
call from a thread that reads ahead would crash a process that is ending. So the graph first looks
for a variable that only this process sets, and that it takes away again as it ends.
"""

import atexit
import functools
import os
import threading
import time
import uuid
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from keras_augment.backend import Tensor
from keras_augment.data.core.fields import Record
from keras_augment.data.core.index import FILE, Size, StreamedIndex
from keras_augment.data.core.problems import Damaged, Problem
from keras_augment.data.core.reader import Reader
from keras_augment.data.tfdata.decoders.encoded import reads_webp
from keras_augment.data.tfdata.loops import when
from keras_augment.data.tfdata.reading import file_names
from keras_augment.data.tfdata.streams import BROKEN, MISCOUNTED

_SIGN = f"keras_augment-{uuid.uuid4().hex}"
_CALL_SECONDS = 0.05  # for a graph that has seen the sign to reach Python, or to leave it again
_answering = threading.Lock()
_readers: weakref.WeakValueDictionary[int, Reader] = weakref.WeakValueDictionary()


def raise_for(reader: Reader, ids: Tensor, data: Tensor, size: Size | None) -> Any:
    """An operation that fails for the first of these records, unless it now reads."""
    _readers[id(reader)] = reader
    question = tf.constant([id(reader), *(size or ())], tf.int64)

    def ask() -> Tensor:
        return _asking(data.dtype)(question, ids[0], data[0])

    _put_up_sign()
    has_python = tf.raw_ops.VarIsInitializedOp(resource=_sign())
    settled = when(has_python & (tf.size(ids) > 0), ask, tf.size(ids) == 0)

    step = reader.index.ids_per_file
    place = [tf.gather(file_names(reader.index), ids[:1] // step)]
    place += [", at or near record ", tf.as_string(ids[:1] % step)] * (step > 1)
    message = tf.strings.join([*place, ": it cannot be read. source.verify() says why."])
    return tf.raw_ops.Assert(condition=settled, data=[message])


@functools.cache  # TensorFlow forgets a Python function once the graph that first named it is gone
def _asking(dtype: Any) -> Any:
    def ask(*arguments: Tensor) -> Tensor:
        return tf.reshape(tf.numpy_function(_answer, arguments, tf.bool), [])

    specs = tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.int64), tf.TensorSpec([], dtype)
    with tf.init_scope():
        return tf.function(ask, autograph=False).get_concrete_function(*specs)


def _answer(question: Any, id_: Any, data: Any) -> bool:
    """Raises for a damaged record. False if its source is no longer there to be asked."""
    key, *size = question.tolist()
    with _answering:
        reader = _readers.get(key)
        if reader and (problem := _problem(reader, int(id_), data, tuple(size))):
            raise Damaged([problem])
        return reader is not None


def _problem(reader: Reader, id_: int, data: Any, size: tuple[int, ...]) -> Problem | None:
    """Asks the codecs, and then looks for what only a graph fails on."""
    index, data = reader.index, np.asarray(data, object).item()
    if isinstance(index, StreamedIndex) and data == MISCOUNTED:
        raise index.miscount()
    if isinstance(index, StreamedIndex) and data == BROKEN:
        return index.damage_in(id_ // FILE)

    def check(record: Record) -> None:
        if size and (own := record["images"].shape[-3:-1]) != size:
            raise ValueError(
                "the image is {}x{}, but others are {}x{}. To batch them, add a crop or resize to "
                "the pipeline.".format(*own, *size)
            )
        record.arrays()
        stored = record.format.images.undecoded(record)
        if isinstance(stored, bytes) and stored.startswith(b"RIFF") and not reads_webp():
            raise ValueError(
                "it is a WebP image, which this TensorFlow cannot decode. Upgrade TensorFlow."
            )

    return reader.attempt(id_, data, check)


def _sign() -> Tensor:
    return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[], shared_name=_SIGN)


def _put_up_sign() -> None:
    with tf.init_scope(), tf.device("CPU"):
        tf.raw_ops.AssignVariableOp(resource=_sign(), value=True)
    atexit.unregister(_take_down_sign)
    atexit.register(_take_down_sign, os.getpid())


def _take_down_sign(owner: int) -> None:
    if os.getpid() != owner:  # TensorFlow cannot run in a forked process
        return
    with tf.device("CPU"):
        tf.raw_ops.DestroyResourceOp(resource=_sign())
    time.sleep(_CALL_SECONDS)
    while _answering.locked():
        with _answering:
            pass
        time.sleep(_CALL_SECONDS)
