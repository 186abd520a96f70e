"""The networks that the benchmarks train."""

from typing import Any

import keras
from keras import layers


def _unit(x: Any, filters: int, size: int, strides: int = 1) -> Any:
    x = layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
    return layers.BatchNormalization(momentum=0.9)(x)


def resnet(side: int, classes: int, blocks: int) -> keras.Model:
    """With eight blocks, ResNet-18."""
    inputs = keras.Input((side, side, 3))
    x = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(_unit(inputs, 64, 7, 2)))
    for block in range(blocks):
        filters, strides = 64 * 2 ** (block // 2), 2 if block in (2, 4, 6) else 1
        shortcut = x if strides == 1 else _unit(x, filters, 1, strides)
        x = layers.ReLU()(
            shortcut + _unit(layers.ReLU()(_unit(x, filters, 3, strides)), filters, 3)
        )
    return keras.Model(inputs, layers.Dense(classes)(layers.GlobalAveragePooling2D()(x)))


def four_convolutions(classes: int) -> keras.Model:
    model = keras.Sequential([keras.Input((32, 32, 3))])
    for filters, strides in ((32, 1), (32, 2), (64, 1), (64, 2)):
        model.add(layers.Conv2D(filters, 3, strides, "same", activation="relu"))
    for layer in (
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(128, "relu"),
        layers.Dense(classes),
    ):
        model.add(layer)
    return model
