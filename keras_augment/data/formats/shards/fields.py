"""Works out from a sample of rows which cells hold the image, the label, the mask and the rest."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs import bands, headers
from keras_augment.data.codecs.cell_images import (
    NPY,
    CellBands,
    CellFile,
    CellImages,
    CellMasks,
    stored_pixels,
)
from keras_augment.data.codecs.cells import Cell
from keras_augment.data.codecs.computed import ComputedImages, fits_png
from keras_augment.data.codecs.features import Labels
from keras_augment.data.codecs.images import PixelFormat
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.core.fields import Format, Record
from keras_augment.data.core.labels import in_order
from keras_augment.data.formats import mask_values, renumbering
from keras_augment.data.formats.shards.sample import KeyPath, Sample
from keras_augment.targets.table import CLASS_MASKS


@dataclass(frozen=True, kw_only=True)
class Given:
    """Holds the user's arguments that say what the rows hold."""

    limits: headers.Limits
    max_record_bytes: int
    image_key: str | None
    label_key: str | None
    mask_key: str | None
    mask_classes: MaskClasses | None
    box_key: str | None
    box_label_key: str | None
    box_format: str | None
    class_names: list[str] | None
    label_offset: int
    features: dict[str, Any] | None
    defaults: dict[str, Any]
    is_counted: bool  # whether the records are to be counted, since no number is stated


@dataclass(frozen=True)
class Found:
    """Holds what a format has found in its rows by its own customs, or by the user's keys."""

    image: CellFile
    mask: CellFile | None
    name: Cell | None
    label: KeyPath | None
    boxes: KeyPath | None
    texts: Sequence[KeyPath]  # that are read unless the user names other features
    classes: Mapping[KeyPath, list[str]] = field(default_factory=dict)
    by_path: Sequence[str] = ()  # the keys of files that may lie outside the shards


def chosen(sample: Sample, argument: str, key: str | None, usual: Sequence[str]) -> KeyPath | None:
    """Returns the path of the user's key, or else of the first usual one. "" stands for none."""
    if key is None:
        return next(filter(None, map(sample.path, usual)), None)
    return sample.required(argument, key) if key != "" else None


def _each(sample: Sample, format: Format, work: Callable[[Record], Any]) -> Iterator[Any]:
    for row in sample.rows.values():
        with contextlib.suppress(ValueError):  # which shows when the row is read
            yield work(Record(format, row))


def images_in(
    sample: Sample, source: CellFile, limits: headers.Limits, *, are_annotated: bool
) -> ComputedImages:
    """Images keep their channels and their dtype, if the sample agrees on those."""

    def kind(record: Record) -> tuple[int, str]:
        data = record.of(source)
        header = None if data.startswith(NPY) else bands.whole_header(data, limits)
        if header and header.dtype in ("uint8", "uint16"):
            return header.channels, header.dtype
        found = stored_pixels(data, limits)
        return found.shape[2], found.dtype.name

    kinds = list(_each(sample, Format({}), kind)) or [(3, "uint8")]
    if raw := next((each for each in kinds if not fits_png(*each)), None):
        if limits.channels not in (None, raw[0]) or limits.dtype not in (None, raw[1]):
            raise ValueError(
                f"The images have {raw[0]} band(s) of {raw[1]}, which are read as they are. Leave "
                f"{option('channels')} and {option('image_dtype')} out."
            )
        return CellBands(source=source, limits=limits, dtype=raw[1], shape=(None, None, raw[0]))
    wanted = PixelFormat(
        limits.channels or headers.common_channels([channels for channels, _ in kinds]),
        limits.dtype or headers.common_dtype(dtype for _, dtype in kinds),
        limits.max_pixels,
        may_drop_color=limits.channels is not None,
        may_drop_bits=limits.dtype is not None,
    )
    paths = list(filter(None, map(sample.path, ("height", "width")))) if are_annotated else []
    sides = [sample.cell(path, "int64", (), 0) for path in paths]
    return CellImages.of(source, wanted, limits, *sides if len(sides) == 2 else ())


def masks_in(
    sample: Sample, source: CellFile, images: ComputedImages, given: Given
) -> tuple[CellMasks, int | None]:
    """Returns the masks, and the class that they ignore."""
    limit = given.limits.max_pixels
    masks = CellMasks(source=source, table=given.mask_classes, max_pixels=limit, dtype="int32")
    format = Format({"images": images, CLASS_MASKS: masks})
    found = list(_each(sample, format, lambda record: record[CLASS_MASKS]))
    places = (("those of the first records", mask) for mask in found)
    table, ignored = mask_values.settled(places, given.mask_classes, 0)
    dtype = (
        "uint8"
        if all(mask.max() <= 255 for mask in found) and not _is_deep(sample, source)
        else "int32"
    )
    return replace(masks, table=table, dtype=table.dtype if table else dtype), ignored


def _is_deep(sample: Sample, source: CellFile) -> bool:
    def dtype(record: Record) -> str:
        return stored_pixels(record.of(source), headers.Limits(2**62, None, None)).dtype.name

    return next(_each(sample, Format({}), dtype), "uint8") != "uint8"


def labels_in(
    cell: Cell,
    own: list[str] | None,
    given: list[str] | None,
    offset: int,
    texts: Callable[[Cell], list[str]],
) -> tuple[Labels, list[str] | None]:
    """Returns the labels and their class names. `texts` finds those of labels that are text."""
    facts: dict[str, Any] = {"source": cell, "shape": cell.shape}
    if cell.dtype == "string":
        found = given or texts(cell)
        return Labels(names=found, dtype="int64", **facts), found
    if cell.dtype == "bool":
        cell = facts["source"] = replace(cell, dtype="int64")
    names = given or own
    table = renumbering.table_for(given, own) if given and own else None
    is_class = cell.dtype == "int64" and cell.shape in ((), (None,))
    limit = len(names) if names and is_class else None
    return Labels(offset=offset, table=table, limit=limit, dtype=cell.dtype, **facts), names


def texts_among(values: Iterator[Any]) -> list[str]:
    """Returns the classes that these labels, or lists of labels, name."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    texts = {item for item in items if item is not None and not isinstance(item, dict | list)}
    return in_order(t.decode(errors="replace") if isinstance(t, bytes) else str(t) for t in texts)


def mean_bytes(sample: Sample, format: Format) -> int:
    """Estimates what a record takes in a shuffle buffer."""

    def stored(record: Record) -> int:
        images: Any = format.images
        planes = [record[key] for key in [CLASS_MASKS] if key in format.fields]
        pixels = len(images.as_file(record)[0]) if images.wanted else record["images"].nbytes
        return int(pixels + sum(plane.nbytes for plane in planes))

    return int(np.mean(list(_each(sample, format, stored)) or [0])) + 64 * len(format.fields)


def sizes_in(sample: Sample, format: Format) -> list[tuple[int, int]]:
    return list(_each(sample, format, lambda record: record.size))
