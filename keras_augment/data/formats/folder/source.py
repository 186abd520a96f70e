"""Defines `ImageFolderSource`, which reads image files on disk."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from keras_augment import arguments
from keras_augment.data.codecs.held import Held
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.core.arrays import by_position
from keras_augment.data.core.columns import fingerprint
from keras_augment.data.core.fields import Format
from keras_augment.data.core.labels import categories
from keras_augment.data.core.problems import MAX_PIXELS
from keras_augment.data.core.reader import Identity, Reader
from keras_augment.data.files.paths import PathLike, absolute
from keras_augment.data.formats.folder import features as side_columns
from keras_augment.data.formats.folder import fields, finding, opening
from keras_augment.data.formats.folder.features import Features
from keras_augment.data.formats.folder.index import FolderIndex
from keras_augment.data.formats.folder.label_lookup import Labels
from keras_augment.data.formats.folder.mask_lookup import MaskOptions
from keras_augment.data.formats.folder.tables.options import TableOptions
from keras_augment.data.source import Source


class ImageFolderSource(Source):
    """Reads image files from a folder or a list, with their labels or masks.

    Each image is turned upright by its EXIF tag, and its pixels equal those that Pillow decodes.

    Args:
        images: A folder or a zip, searched with its subfolders, or a list of image files.
        labels: "auto" takes them from class folders, if there are any. They can also be a list
            with one label per image, a function of the file's name, the path of a table (CSV, text
            or JSON Lines), or None for no labels.
        features: Further values for each image, for `x`, `y`, `sample_weight` and `groups`. It is a
            dict from new keys to columns, data frames, arrays or lists, with a row for each image.
            If `labels` is a table, it can be a list of that table's titles, or a dict from new keys
            to a title or a list of them.
        masks: A folder of segmentation masks named like the images, or a list with one per image.
        mask_suffix: What a mask's name has after its image's, such as "_L". By default it is
            inferred. Given without `masks`, it says that the masks lie beside their images.
        mask_classes: The class of each value in the masks, as in `{0: 0, 255: 1}`, or of each
            `(r, g, b)` colour.
        split: The subfolder to read, where the folder holds splits such as "train" and "test".
        class_names: The order of the classes. Defaults to that of a pandas categorical, and else to
            alphabetical, with "2" before "10".
        name_column: The table's column of image names, by title or index. By default it is
            inferred.
        label_column: The table's column of labels, by title or index. By default it is inferred.
            A list of columns makes each label a vector, with their titles as `class_names`.
        multi_label: What separates the tags of an image, such as " ". Each label is then a vector
            with a 1 for each of its classes.
        channels: 1 to 4, to convert every image as Pillow would.
        image_dtype: "uint8" or "uint16", to convert every image.
        on_error: "raise", or "skip" to go on past unreadable files and report them.
        max_pixels: Larger images are refused.
    """

    def __init__(
        self,
        images: PathLike | Sequence[PathLike],
        *,
        labels: Labels = "auto",
        features: Features = None,
        masks: PathLike | Sequence[PathLike] | None = None,
        split: str | None = None,
        class_names: Sequence[str] | None = None,
        name_column: str | int | None = None,
        label_column: str | int | Sequence[str | int] | None = None,
        multi_label: str | None = None,
        mask_suffix: str | None = None,
        mask_classes: Mapping[int, int] | Mapping[tuple[int, int, int], int] | None = None,
        channels: int | None = None,
        image_dtype: str | None = None,
        on_error: str = "raise",
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self.on_error = arguments.one_of("on_error", on_error, ("raise", "skip"))
        limits = opening.checked_limits(channels, image_dtype, max_pixels)
        names = arguments.names("class_names", class_names)
        names = names or (None if multi_label else categories(labels))
        has_table = isinstance(labels, str | os.PathLike) and labels != "auto"
        titles, columns = side_columns.checked(features, has_table=has_table)
        frame_rows = side_columns.index_of(images, labels, *columns.values())
        images = by_position(images)
        table = TableOptions.checked(name_column, label_column, multi_label)
        table = replace(table, features=titles)
        wanted_masks = MaskOptions(masks, mask_suffix, MaskClasses.of(mask_classes))
        found = finding.find(images, labels, wanted_masks, split, names, table)
        further = found.features | side_columns.paired(columns, images, frame_rows, found)
        self._index = index = FolderIndex(found, limits)
        further = {key: array[index.listed_rows] for key, array in further.items()}
        has_columns = any(hasattr(column, "iloc") for column in (labels, *columns.values()))
        if arguments.is_sequence(images) or has_columns:
            self._rows = side_columns.rows_of(images, frame_rows, found, index.listed_rows)
        opening.report_problems(index, on_error)
        opening.settle_masks(index, on_error)
        pixel_format = fields.pixel_format(index.entries, limits)
        labels_read = None if index.labels is None else (index.labels.dtype, index.labels.tobytes())
        places = [absolute("images", images)]
        places += [
            [os.path.abspath(p)]
            for p in (labels, masks)
            if isinstance(p, str | os.PathLike) and p != "auto"
        ]
        settings = pixel_format, labels_read, index.mask_classes, on_error, index.lost()
        identity = Identity(
            location=(places, split),
            settings=(*settings, {key: fingerprint(array) for key, array in further.items()}),
            further_files=[entry.mask for entry in index.entries if entry.mask],
            searched=[
                absolute("folder", p)[0]
                for p in (images, masks)
                if isinstance(p, str | os.PathLike)
            ],
        )
        own = fields.fields_of(index, pixel_format, limits)
        own |= {key: Held.of(array) for key, array in further.items()}
        self._reader = Reader(index, Format(own), identity)
