"""Makes the checks that every source of image files needs when it is opened."""

from keras_augment import arguments
from keras_augment.data.codecs.headers import Limits
from keras_augment.data.core.problems import report, report_total_loss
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
