"""Defines `ParquetSource`, which reads image data sets as Hugging Face's `datasets` writes them."""

import os
import re
from typing import Any, cast

from keras_augment.arguments import option
from keras_augment.data.codecs import headers
from keras_augment.data.codecs.cell_images import NPY, CellFile, is_image_member
from keras_augment.data.codecs.cells import CellName
from keras_augment.data.files.paths import PARQUET_SUFFIX
from keras_augment.data.formats.shards import fields, hugging_face
from keras_augment.data.formats.shards.discovery import Kind
from keras_augment.data.formats.shards.fields import Found, Given
from keras_augment.data.formats.shards.index import Shards
from keras_augment.data.formats.shards.parquet_rows import ParquetShards, footer_of
from keras_augment.data.formats.shards.sample import KeyPath, Sample
from keras_augment.data.formats.shards.source import ShardedSource

_IMAGE_KEYS = ("image", "img", "pixel_values", "jpg", "png")
_MASK_KEY = re.compile(r"labels?|annotations?|(\w*_)?masks?|(semantic_)?seg(mentation)?(_?maps?)?")
_LABEL_KEYS = ("label", "labels", "fine_label", "class", "cls", "target")
_BOX_KEYS = tuple(
    f"{column}{name}" for column in ("objects.", "") for name in ("bbox", "bboxes", "boxes", "box")
)
_NAME_KEYS = ("file_name", "filename", "image_name", "image_id", "__key__", "id")


class ParquetSource(ShardedSource):
    """Reads images from Parquet files, with their labels, masks, objects and further columns.

    It needs pyarrow, and takes the arguments of `ShardedSource`. Row groups are shuffled as files
    are. It finds these by itself:

    - The image is the one column of image files, or the one called "image" or "img". A value is a
      struct of "bytes" and "path", as Hugging Face writes it, or plain bytes.
    - The label is the `ClassLabel` column, with its names from the schema, or a column such as
      "label". If all labels are -1, there are none.
    - The mask is a further column of images, with a name such as "mask", "annotation" or "label".
    - Boxes are in "objects.bbox", with "objects.category" or "objects.label", and any "iscrowd".
    - The name is "file_name", the image's path, "image_id" or "id".
    - Folders such as "label=cat" count as columns.

    Images that are stored only as paths are read from the disk, unless the Parquet file is remote.
    A URL that a file names is never fetched. Parquet states only the size of a whole row group, so
    that is refused if its average value is above `max_record_bytes`, and a single large value once
    it has been read.
    """

    _kind = Kind(PARQUET_SUFFIX, "Parquet file")
    _shards = ParquetShards

    def _found_in(self, sample: Sample, shards: Shards, given: Given) -> Found:
        first = shards.files[shards.starts()[0][0]]
        classes = hugging_face.classes_in(footer_of(first).metadata)
        for column in sample.columns:
            sample.look_for((column,))
        pictures = [name for name in sample.columns if _holds_images(sample, name)]
        image, mask = _image_and_mask(sample, pictures, given)
        others = [name for name in sample.columns if name not in pictures]
        label = _label(sample, others, classes, given.label_key)
        boxes = fields.chosen(sample, "box_key", given.box_key, _BOX_KEYS)

        def file_at(path: KeyPath) -> CellFile:
            # A remote file is not to make us read this machine's.
            folder = None if first.store else os.path.dirname(first.version.path)
            return CellFile(path=path, max_bytes=given.max_record_bytes, folder=folder)

        name = _name(sample, image)
        texts = [(column,) for column in others if _is_text(sample, column) and (column,) != label]
        by_path = [
            key
            for key in map(".".join, filter(None, (image, mask)))
            if _is_text(sample, key) or f"{key}.bytes" in cast(ParquetShards, shards).with_gaps
        ]
        files = file_at(image), file_at(mask) if mask else None
        return Found(
            *files, CellName(path=name) if name else None, label, boxes, texts, classes, by_path
        )


def _holds_images(sample: Sample, column: str) -> bool:
    for value in sample.values((column,)):
        if isinstance(value, dict):
            return "bytes" in value and value.keys() <= {"bytes", "path"} and _is_image(value)
        if isinstance(value, bytes) and _is_image({"bytes": value}):
            return True
    return False


def _is_image(struct: dict[str, Any]) -> bool:
    """Sound and video come in the same struct."""
    data, path = struct["bytes"], struct.get("path")
    if not data or (path and is_image_member(path)):
        return bool(path) and is_image_member(str(path))
    try:
        return bool(data.startswith(NPY) or headers.probe(data, 2**62))
    except ValueError:
        return bool(data.startswith((b"II", b"MM", b"\xff\xd8", b"\x89PNG")))


def _image_and_mask(
    sample: Sample, pictures: list[str], given: Given
) -> tuple[KeyPath, KeyPath | None]:
    masks = [name for name in pictures if _MASK_KEY.fullmatch(name) and name != given.image_key]
    if given.mask_key is None and len(masks) > 1:
        raise ValueError(
            f"The columns {masks} may each hold the mask. Pass one as {option('mask_key')}."
        )
    mask = fields.chosen(sample, "mask_key", given.mask_key, masks)
    others = [name for name in pictures if name not in masks and (name,) != mask]
    usual = [name for name in _IMAGE_KEYS if name in others] or others[: len(others) == 1]
    if image := fields.chosen(sample, "image_key", given.image_key, usual):
        return image, mask
    cause = f"Several columns hold images: {others}" if others else "No column holds images"
    raise ValueError(
        f"{cause}. Pass {option('image_key')} with the one of {sample.columns} that holds their "
        "bytes, or their paths on a disk."
    )


def _label(
    sample: Sample, columns: list[str], classes: hugging_face.Classes, key: str | None
) -> KeyPath | None:
    declared = [name for name in columns if (name,) in classes]
    if key is None and len(declared) > 1 and not set(declared) & set(_LABEL_KEYS):
        raise ValueError(
            f'The columns {declared} all hold classes. Pass one as {option("label_key")}, or "" '
            "for no labels."
        )
    usual = [name for name in _LABEL_KEYS if name in (declared or columns)] or declared
    if any(map(sample.path, ("bbox", "bboxes", "boxes"))):  # then a list is that of the boxes
        usual = [name for name in usual if not isinstance(next(sample.values((name,)), 0), list)]
    return fields.chosen(sample, "label_key", key, usual)


def _name(sample: Sample, image: KeyPath) -> KeyPath | None:
    if _is_text(sample, ".".join(image)):
        return image
    keys = [*_NAME_KEYS[:3], f"{'.'.join(image)}.path", *_NAME_KEYS[3:]]
    paths = filter(None, map(sample.path, keys))
    return next((p for p in paths if isinstance(next(sample.values(p), None), str | int)), None)


def _is_text(sample: Sample, column: str) -> bool:
    values = list(sample.values((column,)))
    return bool(values) and column[:2] != "__" and all(isinstance(value, str) for value in values)
