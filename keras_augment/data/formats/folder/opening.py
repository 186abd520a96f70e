"""Makes the checks that every source of image files needs when it is opened."""

from collections.abc import Iterator

import numpy as np

from keras_augment import arguments
from keras_augment.data.codecs import pixels
from keras_augment.data.codecs.headers import Limits
from keras_augment.data.core.problems import Damaged, Problem, report, report_total_loss
from keras_augment.data.files.contents import contents
from keras_augment.data.formats import mask_values
from keras_augment.data.formats.folder.index import FolderIndex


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


def settle_masks(index: FolderIndex, on_error: str) -> None:
    """Sets the index's `mask_classes` and `ignored_class`, from a sample of its masks."""

    def masks() -> Iterator[tuple[str, np.ndarray]]:
        for entry in mask_values.spread([entry for entry in index.entries if entry.mask]):
            assert entry.mask and entry.mask_header
            try:
                yield entry.mask, pixels.mask_pixels(contents(entry.mask), entry.mask_header, table)
            except ValueError as error:  # other damage is reported when the mask is read
                if (table or isinstance(error, pixels.ColorMaskError)) and on_error == "raise":
                    raise Damaged([Problem(entry.mask, None, str(error))]) from None

    table = index.mask_classes
    named = len(index.class_names() or ()) if index.labels is None else 0  # or they name labels
    index.mask_classes, index.ignored_class = mask_values.settled(masks(), table, named)
