"""Reads a table that has a row for each box: a file such as a CSV, or a data frame."""

import functools
import hashlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_augment.arguments import describe, option, refuse
from keras_augment.data.codecs import headers
from keras_augment.data.core.labels import categories
from keras_augment.data.core.problems import MAX_PIXELS, Problem
from keras_augment.data.files.paths import (
    PathLike,
    absolute,
    as_paths,
    given_images,
    local,
    located,
)
from keras_augment.data.formats import layouts
from keras_augment.data.formats.annotations import box_classes, box_rows
from keras_augment.data.formats.annotations.annotations import (
    MAX_ANNOTATION_BYTES,
    AnnotatedImage,
    Annotations,
)
from keras_augment.data.formats.annotations.box_columns import BoxOptions, Columns
from keras_augment.data.formats.annotations.box_rows import Images, Sheet
from keras_augment.data.formats.annotations.polygons import MOST_FRACTION
from keras_augment.data.formats.annotations.source import AnnotatedSource
from keras_augment.data.formats.annotations.table import Table, TableBuilder
from keras_augment.data.formats.folder.parts import Part
from keras_augment.data.formats.folder.tables.cells import GAP, Row, cell_at
from keras_augment.data.formats.folder.tables.numbers import Numbers
from keras_augment.data.reading.matching import Rows

_PROBED = 8  # images, whose sizes are compared with their boxes'


class BoxTableSource(AnnotatedSource):
    """Reads images with their boxes from a table that has a row for each box.

    It takes the delimiters and image names that `ka.ImageFolderSource` does, and columns in any
    order. It passes over remarks above the titles, pandas' index and a last row of totals. Columns
    called "iscrowd", "IsGroupOf" and "difficult" are read too. An error names a file's line, or a
    frame's row by its position from 0.

    A row without numbers stands for an image without objects. Its class, such as "No finding", is
    dropped, and must have no boxes elsewhere. Images without a row are left out, with a warning.

    Args:
        table: A file such as a CSV, or a pandas data frame.
        images: The folder of the images, searched with its subfolders. By default they are looked
            for beside the file. A data frame needs it, unless it holds the images' paths. The
            default also covers "images" beside the file's folder.
        box_format: The form of the boxes, named as for a pipeline, such as "xywh". It is needed
            where the titles do not say it.
        name_column: The column of image names, by title or index. By default it is inferred.
        label_column: The column of classes, by title or index. By default it is inferred.
        box_columns: The four columns of a box in the order of `box_format`, or one column that
            holds all four numbers. By default they are inferred.
        class_names: The order of the classes, or the names of class numbers. Defaults to those in a
            `classes.csv` beside the table, and else to alphabetical. A pandas categorical keeps its
            order. Whole numbers below 10,000 are kept as the labels. A table without classes has
            one, "object". Pass this if a slice of a frame lacks a class.
        channels: 1 to 4, to convert every image as Pillow would.
        on_error: "raise", or "skip" to leave out faulty rows and images, and report them.
        max_pixels: Larger images are refused.
        max_annotation_bytes: A larger file is refused.

    Titles:
        Case, punctuation and a prefix such as "bbox_" do not matter.

        - "xmin, ymin, xmax, ymax", "x1, y1, x2, y2" and "left, top, right, bottom" are corners.
        - "xmin, ymin, w, h" and "left, top, width, height" are a corner and a size.
        - "cx, cy, w, h" and "x_center, y_center, width, height" are the centre and a size.
        - "x, y, w, h" needs `box_format`, since Kaggle means a corner and Roboflow the centre. So
          does one "bbox" cell, and a table without titles, such as keras-retinanet's, which is
          "xyxy".

        Without `box_format`, the numbers are fractions if most boxes have none above 2, as in Open
        Images. A width and a height that are not the box's must be the image's. An angle or a third
        corner is refused. So is a number such as 1,234, if nothing shows what its mark means.
    """

    def __init__(
        self,
        table: Any,
        *,
        images: PathLike | None = None,
        box_format: str | None = None,
        name_column: str | int | None = None,
        label_column: str | int | None = None,
        box_columns: str | int | Sequence[str | int] | None = None,
        class_names: Sequence[str] | None = None,
        channels: int | None = None,
        on_error: str = "raise",
        max_pixels: int = MAX_PIXELS,
        max_annotation_bytes: int = MAX_ANNOTATION_BYTES,
    ) -> None:
        given = BoxOptions.checked(name_column, label_column, box_columns, box_format)
        folder = given_images(images)
        paths: dict[int, str] = {}  # of the image in each row of a data frame
        if hasattr(table, "iloc") and hasattr(table, "columns"):
            sheet = box_rows.of_frame(table)
            # No file's date tells a cache that a data frame has changed.
            place = hashlib.sha256(ascii(sheet).encode()).hexdigest()
            read = functools.partial(_read_frame, table, sheet, folder, given, paths)
        elif isinstance(table, str) or hasattr(table, "__fspath__"):
            place = absolute("table", as_paths("table", table))[0]
            read = functools.partial(_read_file, located(place), folder, given)
        else:
            raise refuse("table", table, "the path of a file, or a pandas data frame")
        location, limits = (place, str(folder), repr(given)), (max_pixels, max_annotation_bytes)
        super().__init__(read, location, False, class_names, channels, on_error, *limits)
        if paths:
            self._rows = _rows_of(table.index, paths, self._reader.index.files)


def _rows_of(index: Any, paths: dict[int, str], files: Sequence[str]) -> Rows:
    """Says which rows of a data frame belong to each record, for a column given as `groups`."""
    ids = {path: id_ for id_, path in enumerate(files)}
    owners = np.array([ids.get(paths.get(row, ""), -1) for row in range(len(index))])
    found, firsts = np.unique(owners, return_index=True)
    return Rows(firsts[found >= 0], len(index), index, owners)


class _Box(NamedTuple):
    """Holds what one row says."""

    line: int
    image: int
    name: str  # of its class
    numbers: list[float]  # empty for an image without objects
    size: list[float]  # a width and a height, or nothing
    flag: bool


def _read_file(
    path: Path, folder: Path | None, given: BoxOptions, names: list[str] | None, max_bytes: int
) -> tuple[Annotations, Table]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.{layouts.hint(path)}")
    found = Annotations(names, [], "line")
    sheet, images, columns = _opened(
        box_rows.readings_of(path, max_bytes), path, folder, given, names
    )
    if not names and columns.label is not None:
        found.class_names = box_classes.listed_beside(path, found, max_bytes)
    trained = (
        set() if found.class_names else box_classes.of_training(sheet, columns, found, max_bytes)
    )
    return found, _objects(sheet, images, columns, given, trained, found)


def _read_frame(
    frame: Any,
    sheet: Sheet,
    folder: Path | None,
    given: BoxOptions,
    paths: dict[int, str],
    names: list[str] | None,
    max_bytes: int,
) -> tuple[Annotations, Table]:
    sheet, images, columns = _opened([sheet], None, folder, given, names)
    paths |= {
        row[0]: str(p) for row in sheet.body for p in images.find(cell_at(row, columns.names))
    }
    if not names and columns.label is not None:
        names = categories(frame.get(sheet.titles[columns.label]))
    found = Annotations(names, [], "row")
    return found, _objects(sheet, images, columns, given, set(), found)


def _opened(
    readings: list[Sheet],
    path: Path | None,
    folder: Path | None,
    given: BoxOptions,
    names: list[str] | None,
) -> tuple[Sheet, Images, Columns]:
    if not any(sheet.body for sheet in readings):
        raise ValueError(f"{path or 'The data frame'} has no rows with an image's name and a box.")
    images = Images(readings, path, folder)
    sheet, names_at = box_rows.with_names(readings, images, given.name_column, given.titles)
    return sheet, images, Columns(sheet, names_at, given, len(names or ()) == 1)


def _objects(
    sheet: Sheet,
    images: Images,
    columns: Columns,
    given: BoxOptions,
    trained: set[str],
    found: Annotations,
) -> Table:
    """Fills `found` with the table's images and classes, and returns its objects."""
    rows, listed = _rows(sheet, images, columns, found)
    boxes = [row for row in rows if row.numbers]
    are_fractions = 2 * sum(_is_tiny(box.numbers) for box in boxes) > len(boxes)
    found.box_format = columns.box_format(are_fractions)
    found.is_format_stated, found.flag_key = bool(given.box_format), columns.flag_key
    _refuse_image_sizes(boxes, sheet, found)
    if not all(_is_own_size(box, found.box_format) for box in boxes):
        rows = list(_with_sizes_noted(rows, found))
    is_whole = _warn_of_unlisted(sheet, images, listed)

    own = {box.name for box in boxes} - {""}
    if columns.label is None and len(found.class_names or ()) > 1:
        raise ValueError(
            f"{sheet.path} has no column of classes. Pass {option('label_column')}, or only one "
            f"name in {option('class_names')}."
        )
    if columns.label is None:
        found.class_names, labels = found.class_names or [box_classes.ONLY_CLASS], {"": 0}
    else:
        if not found.class_names and (own or trained):
            part = Part(listed, is_whole)
            found.class_names = box_classes.class_names(own, trained, part, sheet.path)
        labels = box_classes.labels_by_class(found.class_names or (), own)

    objects = TableBuilder(found.relative)
    for row in rows:
        if fault := _fault_of(row, own, labels, found):
            found.note(sheet.path, row.line, fault)
        elif row.numbers:
            objects.add(row.image, row.line, labels[row.name], row.numbers, flag=row.flag)
    return objects.finish()


def _rows(
    sheet: Sheet, images: Images, columns: Columns, found: Annotations
) -> tuple[list[_Box], list[Path]]:
    """Returns the rows that can be read, and their images, which it also adds to `found`."""
    cells = (cell_at(row, at) for row in sheet.body for at in columns.box + columns.size)
    number, places, rows = Numbers(cells, sheet.delimiter), dict[Path, int](), []
    for row in sheet.body:
        name, place = cell_at(row, columns.names), f"{sheet.path}, {found.entry_word} {row[0]}"
        if len(matches := images.find(name)) != 1:
            cause = f"there is no image {name!r} in {images.folder}."
            if matches:
                cause = f"{name!r} could be any of {sorted(map(str, matches))}."
            found.missing_images.append(
                Problem(place, None, cause if name else "it names no image.")
            )
            continue
        (path,) = matches
        if places.setdefault(path, len(places)) == len(found.images):
            name = images.name_of(path)
            found.images.append(AnnotatedImage(str(path), name, sheet.path, f"{place} ({name})"))
        try:
            rows.append(_parsed(row, places[path], sheet, columns, number))
        except ValueError as error:
            found.note(sheet.path, row[0], error)
    return rows, list(places)


def _parsed(row: Row, image: int, sheet: Sheet, columns: Columns, number: Numbers) -> _Box:
    if sheet.titles and any(row[1][len(sheet.titles) :]):
        raise ValueError("it has more cells than the header. Quote values that hold the delimiter.")
    name, flag = ("" if at is None else cell_at(row, at) for at in (columns.label, columns.flag))
    # An open quote swallows the next rows, with their boxes.
    if any("\n" in cell and cell.count(sheet.delimiter) >= len(row[1]) - 1 for cell in row[1]):
        raise ValueError("a quote is left open.")
    cells, coordinate = [cell_at(row, column) for column in columns.box], number
    if len(cells) == 1:  # a list, whose numbers no spreadsheet has formatted
        cells, coordinate = box_rows.parts_of(cells[0]), Numbers((), ",")
    filled = [cell for cell in cells if not GAP.fullmatch(cell)]
    if filled and not len(filled) == len(cells) == 4:
        raise ValueError(f"a row must hold one box of four numbers, but has {describe(cells)}.")
    numbers, name = list(map(coordinate, filled)), box_classes.class_in(name)
    if not (name or any(numbers)):  # zeros stand for no box in some tables
        numbers = []
    size = [number(cell) for at in columns.size if not GAP.fullmatch(cell := cell_at(row, at))]
    is_flagged = flag.lower() in ("true", "yes") or box_classes.class_in(flag) == "1"
    return _Box(row[0], image, name, numbers, size if len(size) == 2 else [], is_flagged)


def _is_tiny(numbers: list[float]) -> bool:
    return max(numbers) < MOST_FRACTION


def _refuse_image_sizes(boxes: list[_Box], sheet: Sheet, found: Annotations) -> None:
    """Raises if the columns that were taken for the boxes' size hold that of the images."""
    moved = [box for box in boxes if any(box.numbers[:2])][:_PROBED]
    if not (moved and found.box_format in ("xywh", "center_xywh")):
        return
    for box in moved:
        try:
            height, width = headers.probe(local(found.images[box.image].path), 2**62).upright_size
        except ValueError:  # which is reported with the other images
            return
        is_whole = found.box_format == "center_xywh" and box.numbers[:2] == [width / 2, height / 2]
        if box.numbers[2:] != [width, height] or is_whole:
            return
    raise ValueError(
        f"In {sheet.path}, the columns that seem to hold the boxes' width and height hold those of "
        f"the images. Name the boxes' four columns in {option('box_columns')}."
    )


def _is_own_size(box: _Box, box_format: str) -> bool:
    """Returns whether a row's "width" and "height" are those of its box, and not of its image."""
    first, second, third, fourth = box.numbers
    own = (third, fourth) if box_format.endswith("wh") else (third - first, fourth - second)
    return all(abs(a - b) <= 1 for a, b in zip(own, box.size, strict=False))


def _with_sizes_noted(rows: list[_Box], found: Annotations) -> Iterator[_Box]:
    """Notes each image's stated size, and yields the rows that agree. Some tools write zeros."""
    for row in rows:
        image = found.images[row.image]
        size = (round(row.size[1]), round(row.size[0])) if row.size and all(row.size) else None
        image.size = image.size or size
        if size in (None, image.size):
            yield row
        else:
            cause = f"it gives {image.name} the size {size}, but an earlier row {image.size}."
            found.note(image.file, row.line, cause)


def _fault_of(row: _Box, boxed: set[str], labels: dict[str, int], found: Annotations) -> str | None:
    if not row.numbers:
        # A class such as "No finding" never has a box. One that has them elsewhere has lost one.
        return f"it has the class {row.name!r}, but no box." if row.name in boxed else None
    if row.name not in labels:
        known = f"{option('class_names')}, which is {describe(found.class_names)}"
        return f"its class, {row.name!r}, is not among {known}." if row.name else "it has no class."
    if not found.relative and _is_tiny(row.numbers) and any(n % 1 for n in row.numbers):
        return (
            f"its numbers, {row.numbers}, seem to be fractions of the image, but the table is read "
            f"as pixels. If all are fractions, put 'rel_' before the {option('box_format')}."
        )
    return None


def _warn_of_unlisted(sheet: Sheet, images: Images, listed: list[Path]) -> bool:
    """Returns whether the table names every image in the folders that it draws on."""
    folders, named = {image.parent for image in listed}, set(listed)
    if others := [
        image for image in images.files if image.parent in folders and image not in named
    ]:
        warnings.warn(
            f"{sheet.path} has no row for {len(others)} image(s), such as {others[0]}, which are "
            "left out. To keep one as an image without objects, give it a row with only its name.",
            stacklevel=2,
        )
    return not others
