"""Defines `WebDatasetSource`, which reads tar shards."""

import contextlib
import json
import re
from typing import Any, cast

from keras_augment.arguments import option
from keras_augment.data.codecs.cell_images import CellFile, OnlyImage, array_in, is_image_member
from keras_augment.data.codecs.cells import CellName, Parser
from keras_augment.data.files.paths import TAR_SUFFIX
from keras_augment.data.formats.shards import fields
from keras_augment.data.formats.shards.discovery import Kind
from keras_augment.data.formats.shards.fields import Found, Given
from keras_augment.data.formats.shards.index import Shards
from keras_augment.data.formats.shards.sample import Sample
from keras_augment.data.formats.shards.source import ShardedSource
from keras_augment.data.formats.shards.tars import KEY, TarShards

_LABEL_KEYS = ("cls", "cls2", "class", "json.label", "json.cls", "json.class")
_MASK_KEY = re.compile(r"(mask|seg|segmentation|label|annotation)\.\w+")
_NO_IMAGE = (
    "it has no image. A sample's members must follow each other, as they do with tar --sort=name."
)


def _text(data: bytes) -> str:
    return data.decode().removeprefix("\ufeff")


def _class(data: bytes) -> int | str:
    text = _text(data).strip()
    with contextlib.suppress(ValueError):
        return int(text)
    if not text or re.fullmatch(r"[-+\d.,\s]+", text):
        raise ValueError(f"{text[:20]!r} is neither a whole number nor a name")
    return text


def _refused(data: bytes) -> Any:
    raise ValueError("it is a pickle, which is never loaded. Store it as .npy or .json")


_PARSERS: dict[str, Parser] = {
    **dict.fromkeys(("cls", "cls2", "class", "index", "inx", "id", "count"), _class),
    **dict.fromkeys(("txt", "text", "transcript"), _text),
    **dict.fromkeys(("json", "jsn"), json.loads),
    **dict.fromkeys(("pyd", "pickle", "pkl", "pth", "pt"), _refused),
    "npy": array_in,
}


class WebDatasetSource(ShardedSource):
    """Reads WebDataset shards: tar files, plain or gzipped, whose members form samples by name.

    "a.jpg" is a sample's image, "a.cls" its label and "a.seg.png" its mask. "a.txt" and "a.json"
    come as text, under the keys "txt" and "json". A member's key is what follows the first dot of
    its name, and "json.age" is a value in the JSON. It takes the arguments of `ShardedSource`.

    Members that follow each other, and whose names agree up to the first dot, form one record. The
    label may also be "label" in the JSON, and the mask "a.mask.png". Ask for other values as in
    `features={"age": "json.age", "depth": "depth.npy"}`.

    A tar file does not say how many records it has, so all its headers are read once, at about
    12,000 records a second. Each member's place is kept, in about 60 bytes for each record, which
    makes later epochs quicker. `num_records` saves both, unless you use `shard`, `examples`, a
    split, `ka.concatenate` or `on_error="skip"`.
    """

    _kind = Kind(TAR_SUFFIX, "tar shard")
    _shards = TarShards

    @staticmethod
    def _parser_for(column: str) -> Parser | None:
        return _PARSERS.get(column.rpartition(".")[2])

    def _found_in(self, sample: Sample, shards: Shards, given: Given) -> Found:
        if given.is_counted and not any(
            map(sample.path, _LABEL_KEYS)
        ):  # later ones may have labels
            for suffix in sorted(cast(TarShards, shards).suffixes() & set(_LABEL_KEYS)):
                sample.look_for((suffix,))
        pictures = list(filter(is_image_member, sample.columns))
        masks = [name for name in pictures if _MASK_KEY.fullmatch(name)]
        mask = fields.chosen(sample, "mask_key", given.mask_key, masks)
        limit: dict[str, Any] = {"max_bytes": given.max_record_bytes}
        if given.image_key is not None:
            image = CellFile(path=sample.required("image_key", given.image_key), **limit)
        else:
            others = frozenset([*masks, *(mask or ()), *(given.features or {}).values()])
            image = OnlyImage(path=("image",), others=others, lacking=_NO_IMAGE, **limit)
            _require_one_image(sample, image)
        label = fields.chosen(sample, "label_key", given.label_key, _LABEL_KEYS)
        boxes = fields.chosen(sample, "box_key", given.box_key, ())
        texts = [(name,) for name in ("txt", "json") if name in sample.columns and (name,) != label]
        mask_file = CellFile(path=mask, **limit) if mask else None
        return Found(image, mask_file, CellName(path=(KEY,)), label, boxes, texts)


def _require_one_image(sample: Sample, image: OnlyImage) -> None:
    found = [list(filter(image.takes, row)) for row in sample.rows.values()]
    members = [name for name in sample.columns if name != KEY]
    if not any(found):
        raise ValueError(
            f"No member is named as an image is. Pass the one of {members[:20]} that holds it as "
            f"{option('image_key')}."
        )
    if several := next((names for names in found if len(names) > 1), None):
        raise ValueError(
            f"A sample has several images: {several}. Pass one as {option('image_key')}, and a "
            f"mask as {option('mask_key')}."
        )
