"""Reads a file or a data frame as the rows of a table of boxes, and finds their images."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.files.paths import IMAGE_SUFFIX, SPLITS, local, split_among, words_of
from keras_augment.data.formats.annotations.annotations import read_annotation_text
from keras_augment.data.formats.folder.tables import box_titles
from keras_augment.data.formats.folder.tables.cells import (
    DELIMITERS,
    Row,
    cell_at,
    delimited_rows,
)
from keras_augment.data.formats.folder.tables.names import ImageNames, locate_names
from keras_augment.data.formats.folder.tables.numbers import is_number
from keras_augment.data.formats.folder.tables.titles import split_header
from keras_augment.data.formats.folder.walking import images_in, subfolders
from keras_augment.data.formats.layouts import IMAGE_FOLDER

_MOST_REMARKS = 30  # rows above the titles
_LONGEST_PATH = 256  # to ask a file system for a longer name is an error
_TOTAL = re.compile(r"(grand )?(total|sum):?", re.IGNORECASE)  # in a spreadsheet's last row
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]")


@dataclass(frozen=True)
class Sheet:
    """Holds a table's cells as text."""

    path: Path  # of a data frame, only what a message calls it
    titles: list[str]  # empty if there are none, or none are known yet
    body: list[Row]
    delimiter: str


def of_frame(frame: Any) -> Sheet:
    """Converts a pandas data frame. Its rows are numbered by position, from 0."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()  # a named index may hold the images' names
    rows = zip(frame.astype(object).to_numpy(), frame.isna().to_numpy(), strict=True)
    body = [
        (number, ["" if gap else _as_text(value) for value, gap in zip(*row, strict=True)])
        for number, row in enumerate(rows)
    ]
    titles = [str(title).strip() for title in frame.columns]
    return Sheet(Path("The data frame"), titles, [row for row in body if any(row[1])], ",")


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{', '.join(map(_as_text, value))}]"
    is_whole = isinstance(value, float) and value.is_integer()  # as in a column that has gaps
    return str(int(value) if is_whole else value).strip()


def readings_of(path: Path, max_bytes: int) -> list[Sheet]:
    """Returns the one reading in which titles name a box, or else one for each delimiter."""
    content = read_annotation_text(path, max_bytes).rstrip("\x1a")
    readings = []
    for delimiter in filter(content.__contains__, DELIMITERS):
        rows = delimited_rows(content, delimiter, path)
        for place, (_, cells) in enumerate(rows[:_MOST_REMARKS]):
            if names_a_box(cells, rows[place + 1 :]):
                return [Sheet(path, cells, _data(rows[place + 1 :], cells), delimiter)]
        readings.append(Sheet(path, [], rows, delimiter))
    return readings


def names_a_box(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """Returns whether the cells are titles. A lone "box" may also be a class, or in a remark."""
    box = box_titles.titled_box(cells)
    if box is None or len(box.columns) > 1:
        return box is not None
    return any(len(parts_of(cell_at(row, box.columns[0]))) >= 4 for row in below)


def parts_of(cell: str) -> list[str]:
    """Splits a cell such as "[1, 2, 3, 4]"."""
    return re.findall(r"[^][(),;\s]+", cell)


def _data(rows: list[Row], titles: list[str]) -> list[Row]:
    """Leaves out a row of units under the titles, and the titles where they are repeated."""
    is_units = rows and all(re.fullmatch(r"\W*|[(\[]\D+[)\]]|px|pixels?", c) for c in rows[0][1])
    return [row for row in rows[bool(is_units) :] if row[1] != titles]


class Images(ImageNames):
    """Finds the images that a table's cells name: in a folder, or wherever their paths lead."""

    def __init__(self, readings: Sequence[Sheet], table: Path | None, given: Path | None) -> None:
        if given and not given.is_dir():
            raise FileNotFoundError(f"{option('images')} names {given}, which is no folder.")
        beside = table.parent if table else Path.cwd()
        self.folder = given or (_folder_beside(table) if table else beside)
        # A data frame has no place of its own, and the working folder may hold anything.
        listed = images_in(self.folder) if given or table else ()
        self.files = list(dict.fromkeys([*listed, *_by_path(readings, given or beside)]))
        if not self.files:
            raise FileNotFoundError(
                f"There are no images for {table or 'the data frame'} in {self.folder}. Pass their "
                f"folder as {option('images')}."
            )
        super().__init__(self.files, [self.folder, self.folder.parent, beside])
        words = words_of(Path(table.parent.name, table.name)) if table else []
        self._splits = [word for word in words if word.lower() in SPLITS]
        self._has_own_split = any(map(self._is_of_own_split, self.files))
        self._folder_names = {image.parent.name for image in self.files}
        self._moved: dict[Path, str] = {}
        self.find = functools.cache(self.find)  # type: ignore[method-assign]

    def find(self, cell: str) -> set[Path]:
        found = super().find(cell)
        if not found and _ABSOLUTE.match(cell):
            found = self._after_move(cell)
        # train.csv means train/1.jpg and not test/1.jpg, even if the first is missing.
        if self._has_own_split and (len(found) > 1 or "/" not in cell.replace("\\", "/")):
            own = set(filter(self._is_of_own_split, found))
            found = own or {
                f for f in found if not set(map(str.lower, self._words(f))) & set(SPLITS)
            }
        return found

    def _is_of_own_split(self, image: Path) -> bool:
        return bool(self._splits and split_among(self._splits[-1], self._words(image)))

    def _after_move(self, cell: str) -> set[Path]:
        """Matches a path from another computer by its end, unless another has taken that image."""
        parts = re.split(r"[/\\]", cell)
        ends = ("/".join(parts[first:]) for first in range(1, len(parts)))
        found: set[Path] = next(filter(None, map(super().find, ends)), set())
        if parts[-2] in self._folder_names:  # then the image of another folder is not the one
            found = {image for image in found if image.parent.name == parts[-2]}
        return {image for image in found if self._moved.setdefault(image, cell) == cell}

    def _words(self, image: Path) -> list[str]:
        return words_of(Path(self.name_of(image)))

    def name_of(self, image: Path) -> str:
        is_inside = image.is_relative_to(self.folder)
        return image.relative_to(self.folder).as_posix() if is_inside else str(image)


def _folder_beside(table: Path) -> Path:
    """Returns the table's folder, or for one such as "annotations", the images' beside that."""
    if next(images_in(table.parent), None):
        return table.parent
    beside = subfolders(table.parent.parent)
    return next((f for f in beside if IMAGE_FOLDER.fullmatch(f.name)), table.parent)


def _by_path(readings: Sequence[Sheet], folder: Path) -> Iterator[Path]:
    """Yields the image files that cells name by their paths, which may lead out of the folder."""
    for cell in sorted({c for sheet in readings for _, cells in sheet.body for c in cells}):
        is_path = IMAGE_SUFFIX.fullmatch(cell[cell.rfind(".") :]) and len(cell) < _LONGEST_PATH
        if is_path and (path := local(folder / cell.replace("\\", "/"))).is_file():
            yield path


def with_names(
    readings: Sequence[Sheet], images: Images, given: str | int | None, given_titles: set[str]
) -> tuple[Sheet, int]:
    """Returns the reading whose cells name the images, with its titles, and that column."""
    path, titles = readings[0].path, readings[0].titles
    rows = ((s.delimiter, [(-1, titles), *s.body] if titles else s.body) for s in readings)
    excluded = _of_numbers(readings[0]) if given is None else ()
    delimiter, body, column = locate_names(path, rows, images, given, excluded)
    if not titles:
        first = next(n for n, row in enumerate(body) if images.find(cell_at(row, column)))
        titles, missing = split_header(path, body[:first], body[first:], column, given_titles)
        body = missing + body[first:]
    body = _data(body, titles)
    words = [cell for cell in body[-1][1] if cell and not is_number(cell)]
    if _TOTAL.fullmatch(" ".join(words)) and not images.find(cell_at(body[-1], column)):
        body.pop()
    return Sheet(path, titles, body, delimiter), column


def _of_numbers(sheet: Sheet) -> set[int]:
    """Returns the columns of numbers that are not titled as images', though 7 matches "7.jpg"."""
    numbers = {
        column
        for column in range(len(sheet.titles))
        if all(is_number(cell) for row in sheet.body if (cell := cell_at(row, column)))
    }
    for pattern in (r".*(image|img|file|frame|photo|picture).*", "id|name"):
        if named := box_titles.titled(sheet.titles, re.compile(pattern)):
            return numbers - set(named) | set(box_titles.size_columns(sheet.titles, []))
    return numbers
