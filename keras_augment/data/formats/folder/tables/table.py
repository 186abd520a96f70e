"""Reads a table of labels, and checks each of its rows against the image files."""

import functools
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_augment.data.core.problems import Problem
from keras_augment.data.files.paths import as_written, is_zipped
from keras_augment.data.files.text import read_text
from keras_augment.data.formats.folder.tables.boxes import holds_boxes, refuse_boxes
from keras_augment.data.formats.folder.tables.cells import (
    DECIMAL,
    DELIMITERS,
    Grid,
    Row,
    cell_at,
    delimited_rows,
)
from keras_augment.data.formats.folder.tables.features import arrays_of, columns_titled
from keras_augment.data.formats.folder.tables.json_lines import is_json, json_grid
from keras_augment.data.formats.folder.tables.labels import locate_labels
from keras_augment.data.formats.folder.tables.names import ImageNames, locate_names
from keras_augment.data.formats.folder.tables.options import TableOptions
from keras_augment.data.formats.folder.tables.titles import is_title, split_header
from keras_augment.data.formats.folder.tables.training import training_labels


@dataclass(frozen=True)
class Table:
    """Holds the images that a table names, their labels and features, and its faulty rows."""

    images: list[Path]
    labels: list[tuple[str, ...]]  # for each image, a cell from each label column
    problems: list[Problem]
    titles: list[str]  # of the label columns, if there are any
    is_vector: bool
    separator: str | None  # between the tags in a cell
    delimiter: str
    is_all: bool  # whether the label columns were found, and not picked by the user
    trained: list[str]  # the distinct labels in the training split's table, or its classes' titles
    features: dict[str, np.ndarray]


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
    features_at = columns_titled(path, grid.titles, given.feature_titles)
    found, problems = _checked_rows(path, grid, features_at, names, root)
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
    labels = [_cells_at(row, grid.labels_at) for row in found.values()]
    is_all = given.label_column is None
    trained = []
    if training and titles and (is_all or not grid.is_vector):
        trained = training_labels(training, grid)
    if grid.is_vector:  # a feature of 0 and 1 is no class there either
        others = {grid.titles[column].lower() for column in set(features_at) - set(grid.labels_at)}
        trained = [title for title in trained if title.lower() not in others]
    else:
        trained = list(map(as_written, trained))
    cells = {
        title: [cell_at(row, column) for row in found.values()]
        for title, column in zip(given.feature_titles, features_at, strict=True)
    }
    lines = [line for line, _ in found.values()]
    features = arrays_of(given.features, cells, lines, path, grid.delimiter) if found else {}
    form = grid.is_vector, grid.separator, grid.delimiter, is_all
    return Table(list(found), labels, problems, titles, *form, trained, features)


def _cells_at(row: Row, columns: Sequence[int]) -> tuple[str, ...]:
    return tuple(cell_at(row, column) for column in columns)


def _delimited_grid(path: Path, content: str, names: ImageNames, given: TableOptions) -> Grid:
    readings = ((each, delimited_rows(content, each, path)) for each in DELIMITERS)
    delimiter, rows, column = locate_names(path, readings, names, given.name_column)
    first = next(i for i, row in enumerate(rows) if names.find(cell_at(row, column)))
    titles, missing = split_header(path, rows[:first], rows[first:], column, given.titles)
    body = [row for row in missing + rows[first:] if row[1] != titles]
    lacks_one = column == 0 and {len(cells) for _, cells in body} == {len(titles) + 1}
    if delimiter == " " and titles and lacks_one and not is_title(titles[0]):
        titles = ["", *titles]  # CelebA and R give the column of names no title
    labels_at, is_vector = locate_labels(path, titles, body, column, names, given)
    return Grid(titles, body, column, labels_at, is_vector, given.multi_label, delimiter)


def _checked_rows(
    path: Path, grid: Grid, features_at: list[int], names: ImageNames, root: Path
) -> tuple[dict[Path, Row], list[Problem]]:
    """Returns the row of each image, and a problem for each row that cannot be used."""
    found: dict[Path, Row] = {}
    problems = []
    has_boxes = functools.cache(lambda: holds_boxes(grid.titles, grid.body, grid.names_at))
    for row in grid.body:
        name, cells = cell_at(row, grid.names_at), _cells_at(row, grid.labels_at)
        label = ", ".join(cells)
        matches = sorted(names.find(name))
        cause = None
        if not name:
            content = f"the label {cells[0]!r}" if cells else "features"
            cause = f"the row has {content}, but names no image."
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
        elif (first := _cells_at(found.setdefault(matches[0], row), grid.labels_at)) != cells:
            if has_boxes():
                raise refuse_boxes(path)
            cause = f"{name!r} is labelled both {', '.join(first)!r} and {label!r}."
        elif _cells_at(found[matches[0]], features_at) != _cells_at(row, features_at):
            cause = f"{name!r} has other features in line {found[matches[0]][0]}."
        if cause:
            problems.append(Problem(f"{path}, line {row[0]}", None, cause))
    return found, problems
