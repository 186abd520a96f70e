"""Reads a table of labels, and checks each of its rows against the image files."""

import functools
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_augment.data.core.problems import Problem
from keras_augment.data.files.paths import as_written, is_zipped
from keras_augment.data.files.text import read_text
from keras_augment.data.formats.folder.tables.boxes import holds_boxes, refuse_boxes
from keras_augment.data.formats.folder.tables.cells import (
    DECIMAL,
    DELIMITERS,
    Grid,
    cell_at,
    delimited_rows,
)
from keras_augment.data.formats.folder.tables.json_lines import is_json, json_grid
from keras_augment.data.formats.folder.tables.names import ImageNames, locate_names
from keras_augment.data.formats.folder.tables.options import TableOptions
from keras_augment.data.formats.folder.tables.titles import is_title, label_columns, split_header
from keras_augment.data.formats.folder.tables.training import training_labels


@dataclass(frozen=True)
class Table:
    """Holds the images that a table names, their labels, and its faulty rows."""

    images: list[Path]
    labels: list[tuple[str, ...]]  # for each image, a cell from each label column
    problems: list[Problem]
    titles: list[str]  # of the label columns
    is_vector: bool
    separator: str | None  # between the tags in a cell
    delimiter: str
    is_all: bool  # whether the label columns were found, and not picked by the user
    trained: list[str]  # the distinct labels in the training split's table, or its classes' titles


def read_table(
    path: Path, images: Sequence[Path], root: Path, given: TableOptions, training: Path | None
) -> Table:
    """Reads the labels of `images`, and warns of any image that the table does not label.

    `training` is the training split's table, if this is another split's.
    """
    content = read_text(path).rstrip("\x1a")  # the mark with which DOS programs end a file
    # A table beside a zip may name the folder that the zip was made of.
    names = ImageNames(images, [root, path.parent, *filter(is_zipped, [root.parent])])
    read_grid = json_grid if is_json(content) else _delimited_grid
    grid = read_grid(path, content, names, given)
    found, problems = _checked_rows(path, grid, names, root)
    # An image whose row is faulty is reported with that row.
    rows = grid.body if problems else ()
    listed = set(found).union(*(names.find(cell_at(row, grid.names_at)) for row in rows))
    if unlisted := [image for image in images if image not in listed]:
        warnings.warn(
            f"{len(unlisted)} of the {len(images)} images, such as {unlisted[0]}, have no label in "
            f"{path} and are left out.",
            stacklevel=2,
        )
    titles = [cell_at((0, grid.titles), c) or str(c) for c in grid.labels_at]
    labels = list(found.values())
    is_all = given.label_column is None
    trained = training_labels(training, grid) if training and (is_all or not grid.is_vector) else []
    trained = trained if grid.is_vector else list(map(as_written, trained))
    form = grid.is_vector, grid.separator, grid.delimiter, is_all
    return Table(list(found), labels, problems, titles, *form, trained)


def _delimited_grid(path: Path, content: str, names: ImageNames, given: TableOptions) -> Grid:
    readings = ((each, delimited_rows(content, each, path)) for each in DELIMITERS)
    delimiter, rows, column = locate_names(path, readings, names, given.name_column)
    first = next(i for i, row in enumerate(rows) if names.find(cell_at(row, column)))
    titles, missing = split_header(path, rows[:first], rows[first:], column, given.titles)
    body = [row for row in missing + rows[first:] if row[1] != titles]
    lacks_one = column == 0 and {len(cells) for _, cells in body} == {len(titles) + 1}
    if delimiter == " " and titles and lacks_one and not is_title(titles[0]):
        titles = ["", *titles]  # CelebA and R give the column of names no title
    labels_at, is_vector = label_columns(path, titles, body, column, names, given.label_column)
    return Grid(titles, body, column, labels_at, is_vector, given.multi_label, delimiter)


def _checked_rows(
    path: Path, grid: Grid, names: ImageNames, root: Path
) -> tuple[dict[Path, tuple[str, ...]], list[Problem]]:
    """Returns the label cells of each image, and a problem for each row that cannot be used."""
    found: dict[Path, tuple[str, ...]] = {}
    problems = []
    has_boxes = functools.cache(lambda: holds_boxes(grid.titles, grid.body, grid.names_at))
    for row in grid.body:
        name, cells = cell_at(row, grid.names_at), tuple(cell_at(row, c) for c in grid.labels_at)
        label = ", ".join(cells)
        matches = sorted(names.find(name))
        cause = None
        if not name:
            cause = f"the row has the label {cells[0]!r}, but names no image."
        elif not matches:
            cause = f"there is no image {name!r} in {root}."
        elif len(matches) > 1:
            cause = f"{name!r} could be any of {list(map(str, matches))}."
        elif re.search(r"[\r\n]", label) and grid.separator != "\n":
            # An open quote swallows the next rows, with their images' names.
            further = re.split(f"[{DELIMITERS}\r\n]", re.split(r"[\r\n]", label, maxsplit=1)[1])
            is_open = any(map(names.find, further))
            cause = (
                "a quote is left open." if is_open else f"the label of {name!r} has a line break."
            )
        elif not (all(cells) or grid.separator):
            cause = f"{name!r} has no label{' in one of the columns' * grid.is_vector}."
        elif grid.is_vector and not all(map(DECIMAL.fullmatch, cells)):
            odd = next(c for c in grid.labels_at if not DECIMAL.fullmatch(cell_at(row, c)))
            cause = (
                f"a vector needs a number in each column, but {name!r} has "
                f"{cell_at(row, odd)!r} in column {cell_at((0, grid.titles), odd) or odd!r}."
            )
        elif re.search(r"[\x00-\x09\x0b\x0c\x0e-\x1f]", label):
            cause = f"the label {label!r} holds a control character."
        elif grid.titles and any(row[1][len(grid.titles) :]):
            cause = "the row has more cells than the header. Quote values that hold the delimiter."
        elif found.setdefault(matches[0], cells) != cells:
            if has_boxes():
                raise refuse_boxes(path)
            cause = f"{name!r} is labelled both {', '.join(found[matches[0]])!r} and {label!r}."
        if cause:
            problems.append(Problem(f"{path}, line {row[0]}", None, cause))
    return found, problems
