"""Turns a set of shards of any format into a source."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from keras_augment import arguments
from keras_augment.data.codecs.cell_images import CellFile
from keras_augment.data.codecs.cells import Cell, CellBoxes, NoClasses, Parser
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
from keras_augment.data.formats.shards.sample import Path, Sample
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
    """Reads images and their targets from the rows of shards. Each format subclasses it.

    It finds the keys from a sample of the rows. The arguments after `files` are for what the data
    does not say. A key may lead into a struct or into JSON, as "objects.bbox" does.

    Args:
        files: A file, a folder, a glob, a pattern such as "train-{000..127}.tar", or a list of
            those. Each may be a URL that fsspec reaches, such as "s3://bucket/data".
        split: The split to read, where the files' names show several.
        image_key: What holds the image.
        label_key: What holds the label, or "" for no labels.
        mask_key: What holds the segmentation mask, or "" for no masks.
        mask_classes: The class of each value or colour in the masks, as in `{0: 0, 255: 1}`.
        box_key: What holds the list of boxes, or "" for no boxes.
        box_label_key: What holds the boxes' labels, or "" to give them all the label 0.
        box_format: The form of the stored boxes, such as "xywh", if they do not show it.
        class_names: The name of each label. A label that is text becomes its index in this list.
            If the data has the same names in another order, its labels follow their names.
        label_offset: The number that the stored labels start from. It is subtracted.
        features: Further values to return: a list of keys, or a dict from new names to keys. By
            default, those that are one number or one text, such as a caption.
        defaults: A value by key, for records that lack the label or one of `features`.
        channels: 1 to 4, to convert every image as Pillow would.
        image_dtype: "uint8" or "uint16", to convert every image.
        num_records: The number of records. It saves counting those of tar shards.
        storage_options: What fsspec needs to reach a URL, such as credentials or an endpoint.
        on_error: "raise", or "skip" to go on past damage and report it.
        max_record_bytes: A larger image or member is refused.
        max_pixels: Larger images are refused.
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
        features: Sequence[str] | Mapping[str, str] | None = None,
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
            checked_limits(channels, image_dtype, max_pixels),
            arguments.integer("max_record_bytes", max_record_bytes, 1),
            *(image_key, label_key, mask_key, MaskClasses.of(mask_classes), box_key, box_label_key),
            arguments.one_of("box_format", box_format, (None, *BOX_FORMATS)),
            arguments.names("class_names", class_names),
            arguments.integer("label_offset", label_offset, 0),
            None if features is None else arguments.renamed("features", features, _RESERVED),
            dict(defaults or {}),
        )
        num_records = arguments.optional_integer("num_records", num_records, 1)
        options = dict(storage_options or {})
        selected = discovery.select(files, split, self._kind, options)
        if on_error == "raise":
            report(selected.missing, on_error)
        shards = self._shards(selected.files, given.max_record_bytes)
        sample = Sample(shards, self._parser_for)
        _check_sample(sample, selected.files, on_error)

        def classes_of(cell: Cell) -> list[str]:
            """Labels that are text are numbered as in the training split, if that lies beside."""
            both = selected.files, discovery.training_twins(selected.files[0], options)
            return after_training(*(self._texts_in(each, cell, given) for each in both))

        index = ShardIndex(shards, selected.missing, on_error, num_records)
        if shards.counts_quickly:  # then a cut file shows now
            index.segments("exact")
        found = self._found_in(sample, shards, given)
        format = _format(sample, found, given, index, classes_of)
        shards.cells = _cells_in(format)
        index.linked = [c.path_in for c in shards.cells if _follows_paths(c, sample)]  # type: ignore[attr-defined]
        index.sizes = Sizes.of(fields.sizes_in(sample, format), certain=False)
        index.record_bytes = fields.mean_bytes(sample, format)
        identity = Identity(
            (type(self).__name__, selected.location), (given, index.names, on_error)
        )
        self._reader = Reader(index, format, identity)
        _try_out(self._reader, sample, on_error)

    @staticmethod
    def _parser_for(column: str) -> Parser | None:
        return None

    def _found_in(self, sample: Sample, shards: Shards, given: Given) -> Found:
        raise NotImplementedError

    def _texts_in(self, files: list[StoredFile], cell: Cell, given: Given) -> list[str]:
        shards = self._shards(files, given.max_record_bytes)
        shards.cells = [cell]

        def values() -> Iterator[Any]:
            for file in range(len(files)):
                with contextlib.suppress(ValueError):  # damage shows when the records are read
                    for row in shards.rows(file, 0, pixels=False):
                        with contextlib.suppress(ValueError):
                            yield cell.value_in(row) if isinstance(row, dict) else None
            yield cell.default

        return fields.texts_among(values())


def _check_sample(sample: Sample, files: list[StoredFile], on_error: str) -> None:
    if not sample.rows:
        report_total_loss(sample.problems)
        raise ValueError(f"There are no records in {[file.path for file in files[:3]]}.")
    if on_error == "raise":
        report(sample.problems, on_error)


def _try_out(reader: Reader, sample: Sample, on_error: str) -> None:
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

    def cell_at(path: Path, *, varies: bool = False) -> Cell:
        default = next((v for k, v in given.defaults.items() if sample.path(k) == path), None)
        varies |= path in found.classes or isinstance(default, list)
        return sample.inferred(path, default, varies=varies)

    images = fields.images_in(sample, found.image, given.limits)
    made: dict[str, Field] = {"images": images}
    names, offset = given.class_names, given.label_offset
    if found.label:
        index.label = label = cell_at(found.label)
        own = found.classes.get(found.label)
        made["labels"], index.names = fields.labels_in(label, own, names, offset, classes_of)
        index.labelled = any(repr(value) != "-1" for value in sample.values(found.label))
        names = None  # since they are the labels' and not the boxes'
    if found.mask:
        made[CLASS_MASKS], index.ignored_class = fields.masks_in(sample, found.mask, images, given)
    per_object: Path | None = None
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
        per_object = found.boxes[:-1]
    index.names = index.names if found.label else names
    if found.name:
        made[NAMES] = found.name
    if given.features is None:
        further = {path[-1]: path for path in found.further if path[-1] not in (*made, *_RESERVED)}
    else:
        further = {name: sample.required("features", key) for name, key in given.features.items()}
    for name, path in further.items():
        is_listed = all(isinstance(value, list) for value in sample.values(path))
        is_of_objects = (
            bool(found.boxes)
            and is_listed
            and (path[:-1] == per_object != () or (name in BUILT_IN and BUILT_IN[name].per_object))
        )
        made[name] = cell = cell_at(path, varies=is_of_objects)
        if cell.default is None and (is_of_objects or (cell.dtype, cell.shape) == ("string", ())):
            made[name] = sample.cell(path, cell.dtype, cell.shape, [] if is_of_objects else "")
        index.per_object |= {name} if is_of_objects else set()
    return Format(made)


def _cells_in(format: Format) -> list[Cell]:
    def cells(part: Any) -> Iterator[Cell]:
        if isinstance(part, Cell):
            yield part
        elif isinstance(part, Field):
            for inner in vars(part).values():
                yield from cells(inner)

    return [cell for field in format.fields.values() for cell in cells(field)]


def _follows_paths(cell: Cell, sample: Sample) -> bool:
    """Whether its files lie outside the shards, so that a cache has to watch those too."""
    if not isinstance(cell, CellFile):
        return False
    values = sample.values(cell.path)
    return any(isinstance(v, str) or (isinstance(v, dict) and not v.get("bytes")) for v in values)
