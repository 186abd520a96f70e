"""Turns a set of shards of any format into a source."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from keras_augment import arguments
from keras_augment.data.codecs.cell_images import CellFile
from keras_augment.data.codecs.cells import Cell, CellBoxes, NoClasses, Parser, Stacked
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.core.fields import NAMES, ORIGINAL_SIZES, Field, Format, Record
from keras_augment.data.core.index import Sizes
from keras_augment.data.core.problems import (
    MAX_PIXELS,
    MAX_RECORD_BYTES,
    Problem,
    report,
    report_total_loss,
)
from keras_augment.data.core.reader import Identity, Reader
from keras_augment.data.files.stores import StoredFile
from keras_augment.data.formats.annotations.annotations import after_training
from keras_augment.data.formats.folder.opening import checked_limits
from keras_augment.data.formats.shards import boxes, discovery, fields
from keras_augment.data.formats.shards.fields import Found, Given
from keras_augment.data.formats.shards.index import ShardIndex, Shards
from keras_augment.data.formats.shards.sample import KeyPath, Sample, has_content
from keras_augment.data.source import Source
from keras_augment.targets.boxes import BOX_FORMATS, BOX_LABELS, BOXES
from keras_augment.targets.table import BUILT_IN, CLASS_MASKS

_RESERVED = (
    "images",
    "labels",
    CLASS_MASKS,
    "bounding_boxes",
    "oriented_boxes",
    NAMES,
    ORIGINAL_SIZES,
)


class ShardedSource(Source):
    """The base of `ka.ParquetSource` and `ka.WebDatasetSource`, with their arguments.

    It finds the keys from up to 64 records, and looks further for a column that is empty in all of
    those. The arguments after `files` are for what the data does not say. A key may lead into a
    struct or into JSON, as "objects.bbox" does.

    Images are turned upright by their EXIF tag, unless a stored height and width show that their
    boxes or masks were drawn without that. Channels and dtypes are as for `ka.TFRecordSource`.
    Python reads the records, a block at a time, so a tf.data service cannot.

    Args:
        files: A file, a folder, a glob, a pattern such as "train-{000..127}.tar", or a list of
            those. Each may be a URL that fsspec reaches, such as "s3://bucket/data". A missing
            shard is an error if the braces or "-of-N" promise it.
        split: The split to read, where the files' names, or else their folders', show several.
        image_key: What holds the image.
        label_key: What holds the label, or "" for no labels.
        mask_key: What holds the segmentation mask, or "" for no masks.
        mask_classes: The class of each value or colour in the masks, as in `{0: 0, 255: 1}`.
        box_key: What holds the list of boxes, or "" for no boxes.
        box_label_key: What holds the boxes' labels, or "" to give them all the label 0.
        box_format: The form of the stored boxes, such as "xywh", if they do not show it. Without
            it, they are "xywh" or "xyxy", if only one of those fits the sampled images or the
            boxes' "area".
        class_names: The name of each label. A label that is text becomes its index in this list. If
            the data has the same names in another order, its labels follow their names. By default,
            text is numbered alphabetically, and as in a training split beside it, which takes one
            pass over the labels.
        label_offset: The number that the stored labels start from. It is subtracted.
        features: Further values to return: a list of keys, or a dict from new names to a key or to
            a list of keys, which makes a vector. By default, the texts, such as a caption. Those
            are empty where a record has none. A missing number or a NaN is an error, unless
            `defaults` has a value. A further image comes as bytes, unless the pipeline's `targets`
            declare it.
        defaults: A value by key, for records that lack the label or one of `features`.
        channels: 1 to 4, to convert every image as Pillow would.
        image_dtype: "uint8" or "uint16", to convert every image.
        num_records: The number of records. It saves counting those of tar shards.
        storage_options: What fsspec needs to reach a URL, such as credentials or an endpoint.
        on_error: "raise", or "skip" to go on past damage and report it.
        max_record_bytes: A larger image or member is refused.
        max_pixels: Larger images are refused.

    Reading by position:
        `examples` needs that, and so does the shuffling of a sorted set above 1 GiB. Where it
        cannot be done, an error points to `cached(folder)`. In a bucket or a zip it is slow, so
        only `examples` does it.

        - Plain tar can be read so. Parquet with uncompressed images, as `datasets` 5 writes it, can
          after one pass that finds them.
        - So can gzipped tar and other Parquet, if the source has at most 256 MiB. Each worker then
          holds it in memory.
        - Larger Parquet in row groups of up to 32 MiB is slow, since a record costs its whole
          group. A sorted set is mixed by its groups instead, if the shuffle buffer holds sixteen.
        - Larger gzipped tar, and larger compressed row groups, cannot.

    Object stores:
        Files are read in ranges of up to 4 MiB, and S3's client asks again if a connection drops. A
        request that still fails is an `OSError`, or a `PermissionError` if it is denied. Neither is
        damage, so `on_error="skip"` does not pass over it.

    Damage to shards:
        A corrupt row group costs its own rows, a corrupt tar header its own record, and a wrong
        gzip checksum the whole shard. A tar file that is cut, or has a stretch of zeros, loses the
        records there, and a cut Parquet file all its rows. Their number is unknown, so each such
        loss counts as one. A file that changes while it is in use is damage too. Neither plain tar
        nor, by default, Parquet has a checksum, so a changed byte shows only if it spoils the
        decoding.
    """

    _kind: discovery.Kind
    _shards: Callable[[Sequence[StoredFile], int], Shards]

    def __init__(
        self,
        files: Any,
        *,
        split: str | None = None,
        image_key: str | None = None,
        label_key: str | None = None,
        mask_key: str | None = None,
        mask_classes: Mapping[int, int] | Mapping[tuple[int, int, int], int] | None = None,
        box_key: str | None = None,
        box_label_key: str | None = None,
        box_format: str | None = None,
        class_names: Sequence[str] | None = None,
        label_offset: int = 0,
        features: Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
        defaults: Mapping[str, Any] | None = None,
        channels: int | None = None,
        image_dtype: str | None = None,
        num_records: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        on_error: str = "raise",
        max_record_bytes: int = MAX_RECORD_BYTES,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self.on_error = arguments.one_of("on_error", on_error, ("raise", "skip"))
        if not isinstance(defaults or {}, Mapping):
            raise arguments.refuse("defaults", defaults, "a dict from keys to values")
        if not isinstance(storage_options or {}, Mapping):  # which may be secret, so is not quoted
            raise ValueError("`storage_options` must be a dict of fsspec's arguments.")
        given = Given(
            limits=checked_limits(channels, image_dtype, max_pixels),
            max_record_bytes=arguments.integer("max_record_bytes", max_record_bytes, 1),
            image_key=image_key,
            label_key=label_key,
            mask_key=mask_key,
            mask_classes=MaskClasses.of(mask_classes),
            box_key=box_key,
            box_label_key=box_label_key,
            box_format=arguments.one_of("box_format", box_format, (None, *BOX_FORMATS)),
            class_names=arguments.names("class_names", class_names),
            label_offset=arguments.integer("label_offset", label_offset, 0),
            features=None
            if features is None
            else arguments.renamed("features", features, _RESERVED),
            defaults=dict(defaults or {}),
            is_counted=num_records is None,
        )
        num_records = arguments.optional_integer("num_records", num_records, 1)
        options = dict(storage_options or {})
        selected = discovery.select(files, split, self._kind, options)
        if on_error == "raise":
            report(selected.missing, on_error)
        shards = self._shards(selected.files, given.max_record_bytes)
        sample = Sample(shards, self._parser_for, given.defaults)
        _check_sample(sample, selected.files, on_error)

        def classes_of(cell: Cell) -> list[str]:
            """Labels that are text are numbered as in the training split, if that lies beside."""
            twins = discovery.training_twins(selected.files[0], self._kind, options)
            both = shards, self._shards(twins, given.max_record_bytes)
            own, trained = (fields.texts_among(v for _, _, v in each.values(cell)) for each in both)
            return after_training(own + fields.texts_among(iter([cell.default])), trained)

        index = ShardIndex(shards, selected.missing, on_error, num_records)
        if shards.counts_quickly:  # then a cut file shows now
            index.segments("exact")
        found = self._found_in(sample, shards, given)
        format = _format(sample, found, given, index, classes_of)
        shards.cells = _cells_in(format)
        files = [cell for cell in shards.cells if isinstance(cell, CellFile)]
        index.linked = [cell.path_in for cell in files if cell.key in found.by_path]
        index.sizes = Sizes.of(fields.sizes_in(sample, format), certain=False)
        index.record_bytes = fields.mean_bytes(sample, format)
        identity = Identity(
            (type(self).__name__, selected.location), (given, index.names, on_error)
        )
        self._reader = Reader(index, format, identity)
        _decode_first(self._reader, sample, on_error)

    @staticmethod
    def _parser_for(column: str) -> Parser | None:
        return None

    def _found_in(self, sample: Sample, shards: Shards, given: Given) -> Found:
        raise NotImplementedError


def _check_sample(sample: Sample, files: list[StoredFile], on_error: str) -> None:
    if not sample.rows:
        report_total_loss(sample.problems)
        raise ValueError(f"There are no records in {[file.path for file in files[:3]]}.")
    if on_error == "raise":
        report(sample.problems, on_error)


def _decode_first(reader: Reader, sample: Sample, on_error: str) -> None:
    """Under "skip" too, a mistaken argument shows now, as a sample with no readable record."""
    outcomes = (reader.attempt(*item, Record.arrays) for item in sample.rows.items())
    problems: list[Any] = list(
        itertools.takewhile(lambda each: isinstance(each, Problem), outcomes)
    )
    if len(problems) == len(sample.rows):
        report_total_loss(problems[:1])
    if on_error == "raise":
        report(problems, on_error)


def _format(
    sample: Sample,
    found: Found,
    given: Given,
    index: ShardIndex,
    classes_of: Callable[[Cell], list[str]],
) -> Format:
    """Returns the fields, and tells the index what it has to know of the targets."""

    def cell_at(path: KeyPath, *, varies: bool = False) -> Cell:
        default = next(
            (v for k, v in given.defaults.items() if path in (sample.path(k), tuple(k.split(".")))),
            None,
        )
        varies |= path in found.classes or isinstance(default, list)
        return sample.inferred(path, default, varies=varies)

    are_annotated = bool(found.boxes or found.mask)
    images = fields.images_in(sample, found.image, given.limits, are_annotated=are_annotated)
    made: dict[str, Field] = {"images": images}
    names, offset = given.class_names, given.label_offset
    if found.label:
        sample.look_for(found.label)
        index.label = label = cell_at(found.label)
        own = found.classes.get(found.label)
        made["labels"], index.names = fields.labels_in(label, own, names, offset, classes_of)
        index.labelled = (
            bool(given.label_key)
            or bool(label.shape)
            or any(map(has_content, sample.values(found.label)))
        )
        names = None  # since they are the labels' and not the boxes'
    if found.mask:
        made[CLASS_MASKS], index.ignored_class = fields.masks_in(sample, found.mask, images, given)
    beside_boxes: KeyPath | None = None  # the struct that holds them
    if found.boxes:
        stored = sample.cell(found.boxes, "float32", (None, 4), [])
        form = given.box_format or boxes.form_of(sample, stored, Format(dict(made)))
        made |= {
            BOXES: CellBoxes(source=stored, box_format=form),
            BOX_LABELS: NoClasses(boxes=stored),
        }
        if path := boxes.label_path(sample, found.boxes, given.box_label_key):
            is_text = sample.inferred(path).dtype == "string"
            cell = sample.cell(path, "string" if is_text else "int64", (None,), [])
            own = found.classes.get(path)
            made[BOX_LABELS], names = fields.labels_in(cell, own, names, offset, classes_of)
        beside_boxes = found.boxes[:-1]
    index.names, index.object_names = (index.names, names) if found.label else (names, None)
    if found.name:
        made[NAMES] = found.name
    for name, key in (given.features or {}).items():
        if isinstance(key, list | tuple):
            cells = (cell_at(sample.required("features", each)) for each in key)
            made[name] = Stacked.of(name, list(cells))
            continue
        path = sample.required("features", key)
        values = list(sample.values(path))
        if values and all(isinstance(value, dict) and "bytes" in value for value in values):
            made[name] = CellFile(path=path, max_bytes=given.max_record_bytes, is_bulky=False)
            continue
        is_beside = path[:-1] == beside_boxes != () or (
            name in BUILT_IN and BUILT_IN[name].per_object
        )
        is_of_objects = bool(found.boxes) and is_beside and all(isinstance(v, list) for v in values)
        made[name] = cell = cell_at(path, varies=is_of_objects)
        if cell.default is None and (is_of_objects or (cell.dtype, cell.shape) == ("string", ())):
            made[name] = replace(cell, default=[] if is_of_objects else "")
        index.per_object |= {name} if is_of_objects else set()
    # Nobody asked for these, so they stay as they are stored, which cannot cost a record.
    for path in found.texts if given.features is None else ():
        if path[0] not in (*made, *_RESERVED, *BUILT_IN):
            made[path[0]] = Cell(path=path, default="")
    if (
        given.features is None
        and beside_boxes
        and sample.path(".".join([*beside_boxes, "iscrowd"]))
    ):
        made["iscrowd"] = sample.cell((*beside_boxes, "iscrowd"), "int64", (None,), [])
        index.per_object |= {"iscrowd"}
    return Format(made)


def _cells_in(format: Format) -> list[Cell]:
    def cells(part: Any) -> Iterator[Cell]:
        if isinstance(part, Cell):
            yield part
        elif isinstance(part, Field | tuple):
            for inner in part if isinstance(part, tuple) else vars(part).values():
                yield from cells(inner)

    return [cell for field in format.fields.values() for cell in cells(field)]
