"""A detector of keras-hub, with random weights, is fine-tuned from a source.

No keras-hub imports beside the newest Keras, so this runs with the oldest versions.
"""

import keras
import numpy as np
import pytest

import keras_augment as ka
from tests.data.files import pack

pytestmark = [pytest.mark.oldest, pytest.mark.long]
hub = pytest.importorskip("keras_hub")


def resnet():
    return hub.models.ResNetBackbone(
        input_conv_filters=[64],
        input_conv_kernel_sizes=[3],
        stackwise_num_filters=[64, 8, 8, 8],
        stackwise_num_blocks=[1, 1, 1, 1],
        stackwise_num_strides=[1, 2, 2, 2],
        block_type="basic_block",
    )


def square(n):
    """A red or a green square, on black images of several sizes."""
    image, left = np.zeros((64 + n, 72, 3), "uint8"), 2 * n
    image[10:42, left : left + 32, n % 2] = 255
    boxes = {"boxes": [[left, 10, left + 32, 42]], "labels": [n % 2]}
    return {"images": image, "labels": n % 2, "bounding_boxes": boxes}


@pytest.fixture
def source(tmp_path):
    return pack(map(square, range(16)), tmp_path / "squares")


def test_a_detector(source):
    layers = [ka.Resize(64, 64), ka.RandomFlip(), ka.Rescale(to=(0, 1))]
    backbone = hub.models.RetinaNetBackbone(resnet(), min_level=3, max_level=4, use_p5=True)
    model = hub.models.RetinaNetObjectDetector(backbone, num_classes=2, bounding_box_format="yxyx")
    model.compile(keras.optimizers.Adam(1e-4, global_clipnorm=10), jit_compile=False)
    augment = ka.Pipeline(layers, box_format="yxyx")
    batches = source.dataset(8, augment, training=True, seed=0, y="bounding_boxes")
    history = model.fit(batches, epochs=5, verbose=0).history
    for name in ("bbox_regression_loss", "cls_logits_loss"):
        assert 0 < history[name][-1] < history[name][0]

    # The same detector, with its own loss, around which the boxes now move on the device.
    flip = ka.RandomFlip(box_format="yxyx")
    trainer = ka.AugmentedModel(model, flip, y="bounding_boxes")
    trainer.compile(keras.optimizers.Adam(1e-4, global_clipnorm=10), jit_compile=False)
    losses = trainer.fit(batches, epochs=3, verbose=0).history["loss"]
    assert 0 < losses[-1] < losses[0] < history["loss"][0]
