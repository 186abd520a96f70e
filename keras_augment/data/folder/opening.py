"""Makes the checks that every source of image files needs when it is opened."""

import warnings
from pathlib import Path

import numpy as np

from keras_augment import arguments
from keras_augment.data.folder.index import FolderIndex
from keras_augment.data.images import pixels
from keras_augment.data.images.headers import Limits
from keras_augment.data.problems import Problem, report, report_total_loss

_SAMPLED_MASKS = 8


def checked_limits(channels: int | None, image_dtype: str | None, max_pixels: int) -> Limits:
    return Limits(
        arguments.integer("max_pixels", max_pixels, 1),
        arguments.one_of("channels", channels, (None, 1, 2, 3, 4)),
        arguments.one_of("image_dtype", image_dtype, (None, "uint8", "uint16")),
    )


def report_problems(index: FolderIndex, on_error: str) -> None:
    if not index.entries:
        report_total_loss(index.problems())
    report(index.problems(), on_error)


def check_masks(index: FolderIndex, on_error: str) -> None:
    """Decodes a few masks, to find a missing or incomplete `mask_classes` before training."""
    masked = [entry for entry in index.entries if entry.mask]
    sample, values, problems = masked[:: len(masked) // _SAMPLED_MASKS + 1], set(), []
    for entry in sample:
        assert entry.mask and entry.mask_header
        try:
            classes = pixels.mask_pixels(Path(entry.mask), entry.mask_header, index.mask_classes)
            values.update(np.flatnonzero(np.bincount(classes.astype("uint16").ravel())).tolist())
        except ValueError as error:
            if index.mask_classes or isinstance(error, pixels.ColorMaskError):
                problems.append(Problem(entry.mask, None, str(error)))
    if on_error == "raise":
        report(problems, on_error)
    if values == {0, 255} and index.mask_classes is None:
        table = arguments.option("mask_classes", "{0: 0, 255: 1}", as_typed="0=0 255=1")
        warnings.warn(
            f"Masks such as {sample[0].mask} hold only 0 and 255, and 255 usually marks pixels to "
            f"ignore. If it is your second class, pass {table}.",
            stacklevel=3,
        )
