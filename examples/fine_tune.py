"""Fine-tunes a pretrained ResNet-18 on a folder of classes, with and without augmentation.

Both are scored by cross-validation. The weights come from Hugging Face, for which you need
`pip install huggingface-hub safetensors`.
"""

import argparse
import statistics
import time
from typing import Any

import keras
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import keras_augment as ka

BATCH_SIZE = 32
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # which the weights expect


def resnet18() -> keras.Model:
    """Returns timm's ResNet-18, trained on ImageNet. It gives 512 features for each image."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    layers = keras.layers

    def convolved(x: Any, name: str, norm_name: str, stride: int = 1) -> Any:
        kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)  # from torch's order of axes
        side, _, _, filters = kernel.shape
        convolution = layers.Conv2D(
            filters, side, stride, use_bias=False, name=name.replace(".", "_")
        )
        norm = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
        # Keras's "same" would pad a strided convolution on one side, and torch pads on both.
        x = norm(convolution(layers.ZeroPadding2D(side // 2)(x)))
        convolution.set_weights([kernel])
        parts = "weight", "bias", "running_mean", "running_var"
        norm.set_weights([weights[f"{norm_name}.{part}"] for part in parts])
        return x

    images = keras.Input((None, None, 3))
    x = layers.ReLU()(convolved(images, "conv1", "bn1", stride=2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        change = layers.ReLU()(convolved(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        change = convolved(change, f"{block}.conv2", f"{block}.bn2")
        if shrinks:
            x = convolved(x, f"{block}.downsample.0", f"{block}.downsample.1", stride=2)
        x = layers.ReLU()(layers.Add()([x, change]))
    return keras.Model(images, layers.GlobalAveragePooling2D()(x))


def pipeline(size: int) -> ka.Pipeline:
    """Outside training, this only resizes the largest central square, and normalizes it."""
    return ka.Pipeline(
        [
            ka.RandomResizedCrop(size, size, area=(0.5, 1), center_fraction=1),
            ka.RandomFlip(),
            ka.RandomColorJitter(brightness_scale=(0.8, 1.2), contrast_scale=(0.8, 1.2)),
            ka.Normalize(mean=MEAN, std=STD),
        ]
    )


def accuracy_after(batches: Any, validation: Any, classes: int, epochs: int) -> float:
    keras.utils.set_random_seed(0)
    backbone = resnet18()
    for layer in backbone.layers:  # only the last block learns, which suits few images and a CPU
        layer.trainable = layer.name.startswith("layer4_1")
    model = keras.Sequential([backbone, keras.layers.Dense(classes, "softmax")])
    rate = keras.optimizers.schedules.CosineDecay(3e-3, epochs * len(batches))
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(batches, epochs=epochs, shuffle=False, verbose=0)
    return float(model.evaluate(validation, verbose=0)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="with a subfolder of images for each class")
    parser.add_argument("--images", type=int, default=600, help="the most that are used")
    parser.add_argument("--size", type=int, default=128, help="the side that the network sees")
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=8)
    given, start = parser.parse_args(), time.monotonic()

    source: Any = ka.ImageFolderSource(given.folder, channels=3)
    if not source.class_names:
        parser.error(f"{given.folder} needs a subfolder of images for each class.")
    if source.num_records > given.images:
        _, source = source.holdout(given.images / source.num_records)  # as much of each class
    source = source.cached(resize=2 * given.size)

    augment = pipeline(given.size)
    scores: dict[str, list[float]] = {"plain": [], "augmented": []}
    for fold, (train, validation) in enumerate(source.folds(given.folds, seed=0), 1):
        checks = validation.dataset(BATCH_SIZE, augment, training=False)
        for name, own in scores.items():
            is_random = name == "augmented"
            batches = train.dataset(BATCH_SIZE, augment, training=is_random, shuffle=True, seed=0)
            own.append(accuracy_after(batches, checks, len(source.class_names), given.epochs))
            print(f"fold {fold}, {name}: {own[-1]:.1%}", flush=True)
    for name, own in scores.items():
        print(f"{name}: {statistics.mean(own):.1%} on average")
    print(f"{source.num_records} images, {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
