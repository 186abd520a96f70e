"""What no augmentation can beat: a slice and a cast, or for JPEGs, decoding the window alone."""

from pathlib import Path

import tensorflow as tf

from benchmarks.contenders.feeding import Setup, from_dataset
from benchmarks.contenders.tf_image import decode
from benchmarks.timing import Work
from benchmarks.workloads import Workload


def prepare(workload: Workload, scratch: Path) -> Setup:
    if workload.name != "jpeg":
        batches, side = tf.data.Dataset.from_tensors(workload.images()).repeat(), workload.crop
        cut = tf.function(lambda x: tf.cast(x[:, :side, :side], tf.float32), jit_compile=True)
        return from_dataset(lambda: batches.map(cut, tf.data.AUTOTUNE), workload)
    records = tf.data.TFRecordDataset(workload.records(scratch)).repeat()

    def setup() -> Work:
        corners = records.map(lambda record: decode(record, True)[0, 0], tf.data.AUTOTUNE)
        batches = iter(corners.batch(32).prefetch(2))
        return lambda: len(next(batches))

    return setup
