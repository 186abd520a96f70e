"""Each library's nearest equivalent of the workloads.

A module's `prepare(workload, scratch)` loads the input, and returns a function that sets the work
up.
"""

from typing import NamedTuple

from benchmarks.workloads import DETECTION, NAMES, RECIPES, SHORT

_PLAIN = ("small", "colour", "full")
_BICUBIC = ("deit", "simclr", "dino")


class Contender(NamedTuple):
    """One way to run some of the workloads."""

    module: str  # with ":function" if that is not `prepare`
    distribution: str  # that has to be installed
    workloads: tuple[str, ...] = SHORT


CONTENDERS = {
    "keras_augment": Contender("ours", "tensorflow", NAMES),
    "keras_augment, records": Contender("ours:prepare_records", "tensorflow", RECIPES),
    "keras_augment, cached": Contender("ours:prepare_cached", "tensorflow", ("jpeg",)),
    "keras_augment, reduced decoding": Contender("ours:prepare_reduced", "tensorflow", ("jpeg",)),
    "keras_augment, no kernel": Contender("ours:prepare_without_kernel", "tensorflow"),
    "keras.layers": Contender("keras_layers", "tensorflow", _PLAIN),
    "tf.image": Contender("tf_image", "tensorflow", (*_PLAIN, "jpeg")),
    "tf.image, window decoding": Contender("tf_image:prepare_windowed", "tensorflow", ("jpeg",)),
    "albumentations": Contender("albumentations_", "albumentations", (*RECIPES, *SHORT)),
    "AlbumentationsX": Contender("albumentations_", "albumentationsx", (*RECIPES, *SHORT)),
    "AlbumentationsX on Pillow": Contender(
        "albumentations_recipes:prepare_pillow", "albumentationsx", _BICUBIC
    ),
    "OpenCV by hand": Contender("opencv", "opencv", DETECTION),
    "OpenCV by hand, padded": Contender("opencv:prepare_padded", "opencv", ("jitter",)),
    "Ultralytics": Contender("ultralytics_", "ultralytics", ("yolo",)),
    "variopinta": Contender("variopinta_", "variopinta", ("simclr", "dino", "colour", "jpeg")),
    "TurboLoader": Contender("turbo", "turboloader", ("jpeg",)),
    "torchvision": Contender("torchvision_", "torchvision"),
    "torchvision on Pillow": Contender("torchvision_:prepare_pillow", "torchvision", ("modern",)),
    "DALI": Contender("dali", "nvidia-dali", (*_PLAIN, "jpeg")),
    "dm_pix": Contender("pix", "dm-pix", _PLAIN),
    "limit": Contender("limit", "tensorflow"),
}
