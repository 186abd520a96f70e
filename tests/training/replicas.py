"""Run as a script: fits three times on two logical devices, and prints what each image drew."""

import json

import keras
import numpy as np

import keras_augment as ka


class Witness(keras.layers.Layer):
    """Image i has the value i in one pixel. Weight i's gradient is then that image's draw."""

    def build(self, shape):
        self.seen = self.add_weight((8,), "zeros")

    def call(self, x):
        draw, number = x[:, 0, 0, 0], keras.ops.round(x[:, 0, 1, 0] - x[:, 0, 0, 0])
        return -8 * draw * keras.ops.take(self.seen, keras.ops.cast(number, "int32"))


def draws(with_targets=False):
    keras.utils.set_random_seed(1)
    shift = ka.RandomBrightness(shift=(0, 1 / 8), clip=False, value_range=(0, 8))
    model = keras.Sequential([keras.Input((1, 2, 1)), ka.Pipeline([shift]), Witness()])
    if with_targets:  # the same pipeline, around a network
        network = keras.Sequential([keras.Input((1, 2, 1)), Witness()])
        model = ka.AugmentedModel(network, model.layers[0])
    model.compile(keras.optimizers.SGD(1.0), lambda _, output: output)
    images = np.stack([np.zeros(8), np.arange(8)], 1).reshape(8, 1, 2, 1).astype("float32")
    totals = []
    for _ in range(2):
        model.fit(images, np.zeros(8), batch_size=8, shuffle=False, verbose=0)
        totals.append(model.get_weights()[0])
    return [totals[0].tolist(), (totals[1] - totals[0]).tolist()]


if keras.backend.backend() == "jax":
    assert len(keras.distribution.list_devices()) == 2
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    runs = [draws(), draws(), draws(with_targets=True)]
else:
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        runs = [draws(), draws(), draws(with_targets=True)]
print(json.dumps(runs))
