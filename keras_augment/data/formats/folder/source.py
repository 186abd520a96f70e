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
        labels: "auto" takes them from class folders, if there are any. They can also be a list with
            one label per image, a function of the file's name, the path of a table (CSV, text or
            JSON Lines), or None for no labels.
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
        label_column: The table's column of labels, by title or index. By default it is inferred. A
            list of columns makes each label a vector, with their titles as `class_names`.
        multi_label: What separates the tags of an image, such as " ". Each label is then a vector
            with a 1 for each of its classes. Without it, labels that combine the same words in
            several ways are an error. If those are whole names, pass `class_names`.
        channels: 1 to 4, to convert every image as Pillow would. An image that loses its
            transparency is laid over white.
        image_dtype: "uint8" or "uint16", to convert every image. A mix of 8 and 16 bits is
            otherwise read with 16, and the 8-bit levels are multiplied by 257.
        on_error: "raise", or "skip" to go on past unreadable files and report them.
        max_pixels: Larger images are refused.

    Pixels:
        Every format that Pillow reads is read. Hidden files and "Thumbs.db" are ignored, and an
        animation gives its first frame. Formats other than JPEG, PNG and WebP are first copied to
        temporary files, which last as long as the source or its datasets. In a zip they are
        converted at each reading. So write a large set of those as TFRecords.

        TIFFs with further bands, 16-bit colour, or signed or float values are read whole, with
        tifffile. All images must then have the same bands, and the same dtype unless they mix 8 and
        16 bits in up to four bands. The extra "tiff" adds compressions such as LZW. A TIFF with
        several pages is refused unless it says that they are channels, since they could as well be
        frames or slices.

    Labels:
        A label that is a number stays that number, and -1 means that the image has none. One that
        is missing, NaN, infinite or without a name in `class_names` is an error. A categorical
        counts its unused categories too.

        Subfolders are no classes if you pass `masks`, or if the only one is named "images". If they
        are named as splits, or most of them hold the same folders, it is an error. Pass one as
        `split`, or pass `class_names` if they are classes.

    Splits:
        A split may lack some classes, so it takes them from the training split beside it. That is
        the folder or table with "train" or "training" in place of the split's name, in any case. So
        "seg_test/" goes by "seg_train/", and "valid/metadata.jsonl" by "train/metadata.jsonl". Any
        other folder beside "train", or table beside "train.csv", goes by that too. A class that the
        training split lacks is an error, unless the two share no class.

        A list of files has nothing beside it, so only its own labels are numbered. It is an error
        if they then disagree with a source that this program opened on other images of the same
        folders. The same holds for a table that leaves images out. Another program cannot be
        checked so, and needs the training source's `class_names`, or a categorical column.

    Lists and columns:
        They are paired with the images by position, and a folder's images are in alphabetical
        order. It is an error if that leaves doubt: where the files are in another order by number,
        a column's frame was shuffled or sorted, or its index speaks against it. Passing the images
        as a list too settles that. Masks that are named like the images are paired by name.

    Features:
        A feature has a row for each image that you pass, even one that is then skipped. It stays
        with its image in a split, a cache and TFRecords. Keys that have a meaning already, such as
        "labels" and "names", are refused.

        - Floats and booleans become float32, integers stay integers, and text and paths become
          text. pandas' nullable dtypes count as the plain ones.
        - A categorical gives its values, and never its codes, which could differ between frames.
        - Several columns become a vector, of float32 if any column is, and otherwise of int64.
        - Text beside numbers is an error. Give it a key of its own, or apply `pd.get_dummies`
          before you split the frame. Dates, NaN, gaps and infinities are errors too.
        - A table's column is text unless all its cells are numbers, or all are true and false.
          Integers with leading zeros stay text. Such a column is never taken for the labels.

    Tables:
        A table may have any common delimiter, title rows, empty rows, and names without their
        extension. Where the delimiter is ";" or a tab, numbers may have decimal commas. A row with
        no image is an error, and images with no row are left out with a warning. Two spellings of
        one number, such as 01 and 1, are an error unless `class_names` lists both. So is a box in
        each row, unless each image has one label and `label_column` names its column.

        A label is a float32 vector with an entry for each class in these cases too. The table has a
        column of 0 and 1 for each class, or of -1 and 1 as CelebA has, where -1 becomes 0. Or it
        has a list of tags in JSON. Lists of one length that hold only 0 and 1, or fractions, are
        taken as the vectors themselves.

    Masks:
        A mask is a gray or palette image of classes, with its image's name and subfolder. Either
        name may end in a suffix. If an image has several masks, as in Cityscapes, `mask_suffix`
        picks one. Masks beside their images are found if their names end in "_mask".

        A sample shows what the values mean. Only 0 and 255, or 0 and 65535, are the classes 0 and
        1. Among class numbers, 255 marks pixels to ignore, and a rotation or a pad fills with it.
        255 beside other gray levels, as in soft edges, is an error until you pass `mask_classes`,
        and so is a value which that lacks. Without it, class names come from a "codes.txt",
        "classes.txt" or "labels.txt" beside the masks' folder, or from Roboflow's "_classes.csv".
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
