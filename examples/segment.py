"""Trains a small U-Net on patches of large images, and then predicts whole images in tiles.

It scores the images that it held out, with and without test-time augmentation.
"""

import argparse
import time
from typing import Any

import keras
import numpy as np

import keras_augment as ka

PATCH, BATCH_SIZE = 96, 8
IGNORED = 255  # the class of pixels that have none


def unet(channels: int, classes: int) -> keras.Model:
    layers = keras.layers

    def block(x: Any, filters: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
        return x

    images = keras.Input((PATCH, PATCH, channels))
    fine = block(images, 8)
    middle = block(layers.MaxPooling2D()(fine), 16)
    x = block(layers.MaxPooling2D()(middle), 32)
    for skipped in (middle, fine):
        x = block(layers.Concatenate()([layers.UpSampling2D()(x), skipped]), skipped.shape[-1])
    return keras.Model(images, layers.Conv2D(classes, 1)(x))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", help="a folder of images")
    parser.add_argument("masks", help="a folder of masks, named like the images")
    parser.add_argument("--classes", type=int, default=2, help="with the background")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--picture", default="segmented.png", help="where to draw a prediction")
    given, start = parser.parse_args(), time.monotonic()
    keras.utils.set_random_seed(0)

    source = ka.ImageFolderSource(given.images, masks=given.masks).cached()
    values = {
        int(v) for record in source.examples() for v in np.unique(record["segmentation_masks"])
    }
    if (highest := max(values - {IGNORED})) >= given.classes:
        parser.error(f"The masks hold the class {highest}. Pass --classes {highest + 1}.")
    train, validation = source.holdout(0.25, seed=0)
    augment = ka.Pipeline(
        [
            ka.RandomCrop(PATCH, PATCH),
            ka.RandomFlip(),
            ka.RandomQuarterTurn(),
            ka.RandomElastic(shift=0.05, fill_mode="reflect", p=0.5),
            ka.RandomColorJitter(brightness_shift=0.1, contrast_scale=(0.8, 1.2)),
            ka.Rescale(to=(-1, 1)),
        ]
    )
    patches = train.dataset(
        BATCH_SIZE, augment, training=True, y="segmentation_masks", copies_per_image=64, repeat=True
    )
    records = validation.examples()

    model = unet(records[0]["images"].shape[-1], given.classes)
    rate = keras.optimizers.schedules.CosineDecay(1e-2, given.steps)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED)
    model.compile(keras.optimizers.Adam(rate), loss)
    model.fit(patches, steps_per_epoch=given.steps, shuffle=False, verbose=2)

    for name, predictor in {"plain": model, "with TTA": ka.TTAModel(model, "dihedral")}.items():
        overlap = keras.metrics.MeanIoU(given.classes, ignore_class=IGNORED)
        for record in records:
            # Outside training, the pipeline only rescales a tile.
            scores = ka.predict_tiled(predictor, record["images"], overlap=32, pipeline=augment)
            found = scores.argmax(-1)[..., None]
            overlap.update_state(record["segmentation_masks"], found)
        print(f"{name}: mean IoU {float(overlap.result()):.3f}")

    true_and_found = {
        "images": np.stack([record["images"]] * 2),
        "segmentation_masks": np.stack([record["segmentation_masks"], found]),
    }
    ka.preview(true_and_found, tile_size=384).save(given.picture)
    print(f"{given.picture} shows a true mask and its prediction. {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
