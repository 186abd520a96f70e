"""Run as a script: one of two workers. Prints the labels of each step of two epochs, by source."""

import json
import sys

import tensorflow as tf

import keras_augment as ka

strategy = tf.distribute.MultiWorkerMirroredStrategy()


@tf.function
def step(batch):
    def on_replica(images, labels):
        context = tf.distribute.get_replica_context()
        return labels, context.all_reduce("SUM", tf.shape(images)[0])

    return strategy.run(on_replica, batch)


def epochs(path):
    def part(context):
        shard = context.input_pipeline_id, context.num_input_pipelines
        size = context.get_per_replica_batch_size(128)
        return ka.TFRecordSource(path).dataset(size, ka.RandomFlip(), training=True, shard=shard)

    dataset = strategy.distribute_datasets_from_function(part)
    results = [[step(batch) for batch in dataset] for _ in range(2)]
    return [[(labels.numpy().tolist(), int(total)) for labels, total in epoch] for epoch in results]


print(json.dumps([epochs(path) for path in sys.argv[1:]]))
