"""Reads a table of image names and labels, as people, spreadsheets and exporters save them."""

import csv
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_augment.arguments import is_integer, is_sequence, option, refuse
from keras_augment.data.paths import IMAGE_SUFFIX, as_written
from keras_augment.data.problems import Problem, list_option
from keras_augment.data.text import read_text

_DELIMITERS = ",;\t| "
_JSON = "json"  # in place of a delimiter
_LIST_SEPARATOR = "\N{INVISIBLE SEPARATOR}"  # between the items of a JSON list, in its cell
_LABEL_TITLES = ("label", "labels", "class", "category", "target")
_TITLE = re.compile(r"(.*[ _.-])?((file|image|img)?(name|path|id)|file|image|img|label|class)s?")
_DECIMAL = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")
_PROBED_ROWS = 1000

Row = tuple[int, list[str]]  # the line number and the cells


@dataclass(frozen=True)
class TableOptions:
    """What the user has said of a table."""

    name_column: str | int | None
    label_column: str | int | list[str | int] | None
    multi_label: str | None

    @classmethod
    def checked(cls, name_column: Any, label_column: Any, multi_label: Any) -> "TableOptions":
        def is_column(value: Any) -> bool:
            return isinstance(value, str) or (is_integer(value) and value >= 0)

        if name_column is not None and not is_column(name_column):
            raise refuse("name_column", name_column, "a column's title, or its index from 0")
        label_column = label_column.tolist() if hasattr(label_column, "tolist") else label_column
        label_column = list(label_column) if is_sequence(label_column) else label_column
        listed = label_column if isinstance(label_column, list) else [label_column]
        if label_column is not None and not (listed and all(map(is_column, listed))):
            raise refuse(
                "label_column", label_column, "a title, an index from 0, or a list of those"
            )
        if multi_label is not None and not (isinstance(multi_label, str) and multi_label):
            raise refuse(
                "multi_label", multi_label, "the text between two tags, such as ' ' or '|'"
            )
        if multi_label and isinstance(label_column, list):
            raise ValueError(
                f"{option('label_column')} must be one column, with {option('multi_label')}. "
                f"Received: {list_option('label_column', label_column)}"
            )
        return cls(name_column, label_column, multi_label)

    @property
    def titles(self) -> set[str]:
        labels = self.label_column if isinstance(self.label_column, list) else [self.label_column]
        return {title.lower() for title in (self.name_column, *labels) if isinstance(title, str)}


@dataclass(frozen=True)
class Table:
    """The images that a table names, the cells of their labels, and its faulty rows."""

    images: list[Path]
    labels: list[tuple[str, ...]]
    problems: list[Problem]
    titles: list[str]  # of those cells
    is_vector: bool
    separator: str | None  # between the tags in a cell


def _normal(name: str) -> str:
    return as_written(name).replace("\\", "/").removeprefix("./")


class _Names:
    """Finds an image by its path or its name, with or without the suffix, or in another case."""

    def __init__(self, images: Sequence[Path], folders: Sequence[Path]) -> None:
        self._tiers: list[dict[str, set[Path]]] = [{}, {}, {}]
        for image in images:
            whole = image.absolute()
            inside = [
                whole.relative_to(f.absolute())
                for f in folders
                if whole.is_relative_to(f.absolute())
            ]
            for tier, paths in enumerate([[whole, *inside], [Path(image.name)]]):
                for path in paths:
                    for name in (_normal(str(path)), _normal(str(path.with_suffix("")))):
                        self._tiers[tier].setdefault(name, set()).add(image)
                        self._tiers[2].setdefault(name.lower(), set()).add(image)

    def find(self, cell: str) -> set[Path]:
        name = _normal(cell)
        return (
            self._tiers[0].get(name)
            or self._tiers[1].get(name)
            or self._tiers[2].get(name.lower(), set())
        )


def _rows(content: str, delimiter: str, path: Path) -> list[Row]:
    reader = csv.reader(
        io.StringIO(content, newline=""), delimiter=delimiter, skipinitialspace=True
    )
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {reader.line_num}: {error}. Save the file as CSV."
        ) from None
    if delimiter == " ":  # where spaces at the end of a line make no cell
        rows = [(line, list(filter(None, cells))) for line, cells in rows]
    return [(line, cells) for line, cells in rows if any(cells)]


def _json_rows(content: str, path: Path) -> list[Row]:
    """JSON Lines as a table, under a row of the keys."""

    def as_cell(value: Any) -> str:
        if isinstance(value, list):
            return _LIST_SEPARATOR.join([*map(as_cell, value), ""] if value else ["", ""])
        return (
            "" if value is None else str(int(value) if isinstance(value, bool) else value).strip()
        )

    objects: dict[int, dict[str, Any]] = {}
    for line, text in enumerate(io.StringIO(content, newline=None), start=1):
        try:
            objects |= {line: dict(json.loads(text))} if text.strip() else {}
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path}, line {line} is not one JSON object ({error}).") from None
    keys = list(dict.fromkeys(key for each in objects.values() for key in each))
    return [(0, keys), *((n, [as_cell(each.get(k)) for k in keys]) for n, each in objects.items())]


def _cell(row: Row, column: int) -> str:
    return row[1][column] if column < len(row[1]) else ""


def read_table(path: Path, images: Sequence[Path], root: Path, given: TableOptions) -> Table:
    names = _Names(images, [root, path.parent])
    content = read_text(path).rstrip("\x1a")
    rows, column, delimiter = _locate_names(path, content, names, given.name_column)
    first = next(i for i, row in enumerate(rows) if names.find(_cell(row, column)))
    if delimiter == _JSON:
        titles, missing = rows[0][1], rows[1:first]
    else:
        titles, missing = _header(path, rows[:first], rows[first:], column, given.titles)
    body = [row for row in missing + rows[first:] if row[1] != titles]
    lacks_one = column == 0 and {len(cells) for _, cells in body} == {len(titles) + 1}
    if delimiter == " " and titles and lacks_one and not _is_title(titles[0]):
        titles = ["", *titles]  # CelebA and R give the column of names no title
    labels_at, is_vector = _label_columns(path, titles, body, column, given.label_column)
    if delimiter == _JSON and (
        length := _vector_length([_cell(row, labels_at[0]) for row in body])
    ):
        body = [
            (line, [cells[column], *cells[labels_at[0]].split(_LIST_SEPARATOR)])
            for line, cells in body
        ]
        titles, column = ["", *map(str, range(length))], 0
        labels_at, is_vector = list(range(1, length + 1)), True
    has_lists = any(_LIST_SEPARATOR in _cell(row, labels_at[0]) for row in body)
    if delimiter == _JSON and any(_cell(row, labels_at[0]).startswith("{") for row in body):
        raise ValueError(
            f"{titles[labels_at[0]]!r} in {path} holds objects, not labels. For boxes, export the "
            "set as COCO, or pass its records as dicts to ka.write_tfrecords."
        )
    separator = _LIST_SEPARATOR if has_lists else given.multi_label

    found: dict[Path, tuple[str, ...]] = {}
    problems = []
    for row in body:
        name, cells = _cell(row, column), tuple(_cell(row, c) for c in labels_at)
        label = ", ".join(cells)
        matches = sorted(names.find(name))
        cause = None
        if len(matches) != 1:
            cause = (
                f"{name!r} could be any of {list(map(str, matches))}."
                if matches
                else f"there is no image {name!r} in {root}."
            )
        elif "\n" in label:
            cause = "a quote is left open."
        elif not (all(cells) or separator):
            cause = f"{name!r} has no label{' in one of the columns' * is_vector}."
        elif is_vector and not all(map(_DECIMAL.fullmatch, cells)):
            cause = f"a vector needs a number in each column, but {name!r} has {list(cells)}."
        elif re.search(r"[\x00-\x1f]", label):
            cause = f"the label {label!r} holds a control character."
        elif titles and any(row[1][len(titles) :]):
            cause = "the row has more cells than the header. Quote values that hold the delimiter."
        elif found.setdefault(matches[0], cells) != cells:
            cause = f"{name!r} is labelled both {', '.join(found[matches[0]])!r} and {label!r}."
        if cause:
            problems.append(Problem(f"{path}, line {row[0]}", None, cause))
    if unlisted := [image for image in images if image not in found]:
        warnings.warn(
            f"{len(unlisted)} of the {len(images)} images, such as {unlisted[0]}, have no label in "
            f"{path} and are left out.",
            stacklevel=2,
        )
    own_titles = [_cell((0, titles), c) or str(c) for c in labels_at]
    return Table(list(found), list(found.values()), problems, own_titles, is_vector, separator)


def _vector_length(cells: Sequence[str]) -> int | None:
    """Of JSON lists that are vectors, such as one-hot labels, rather than lists of classes."""
    lists = [cell.split(_LIST_SEPARATOR)[:-1] for cell in cells]
    items = {item for each in lists for item in each}
    if len(set(map(len, lists))) > 1 or not items or not all(map(_DECIMAL.fullmatch, items)):
        return None
    could_be_classes = all(map(str.isdecimal, items)) and all(len({*e}) == len(e) for e in lists)
    is_binary = items <= {"0", "1"} and len(lists[0]) > 1
    return len(lists[0]) if is_binary or not could_be_classes else None


def _is_title(cell: str) -> bool:
    return bool(_TITLE.fullmatch(cell.lower()))


def _header(
    path: Path, above: list[Row], below: list[Row], names_at: int, given_titles: set[str]
) -> tuple[list[str], list[Row]]:
    """Sorts the rows above the first image that was found: the titles, and the rows of data."""
    body = [row for row in below if row[1] not in [cells for _, cells in above]]
    patterns = {_pattern(_cell(row, names_at)) for row in body}
    form_of = _pattern if len(patterns) == 1 and "0" in min(patterns) else _form
    forms = {form_of(_cell(row, names_at)) for row in body}
    others = {c for _, cells in body for c, cell in enumerate(cells) if cell} - {names_at}
    values = {c: {_cell(row, c) for row in body} - {""} for c in others}
    numeric = [c for c in others if all(map(_is_number, values[c]))]

    def is_titled(row: Row) -> bool:
        cells = [cell.lower() for cell in row[1]]
        return any(_is_title(cell) or cell in given_titles for cell in cells)

    def could_be_data(row: Row) -> bool:
        fits = all(_is_number(_cell(row, c)) for c in numeric)
        return fits and form_of(_cell(row, names_at)) in forms and not is_titled(row)

    def is_data(row: Row) -> bool:
        if others and all(_cell(row, c) in values[c] for c in others):
            return True
        form = _form(_cell(row, names_at))
        under_titles = any(is_titled(other) for other in wide if other[0] < row[0])
        return could_be_data(row) and (form == "numbered" or bool(numeric) or under_titles)

    wide = [row for row in above if sum(map(bool, row[1])) > 1]
    missing = [
        r for r in above if _form(_cell(r, names_at)) == "file" or (r in wide and is_data(r))
    ]
    heads = [row for row in wide if row not in missing]
    if len(heads) > 1 and is_titled(heads[-2]) and not re.search(r"\w", _cell(heads[-1], names_at)):
        heads.pop()  # a row of units, under the titles
    header = heads[-1] if heads else None
    if header and could_be_data(header):
        way_out = option("name_column", repr(_cell(header, names_at)))
        warnings.warn(
            f"{path}, line {header[0]} is taken for the header, though it could name a missing "
            f"image. If it is the header, pass {way_out}.",
            stacklevel=2,
        )
    return header[1] if header else [], missing


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _form(name: str) -> str:
    if IMAGE_SUFFIX.fullmatch(Path(name).suffix):
        return "file"
    return "numbered" if re.search(r"\d", name) else "word"


def as_number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\d+([.,]\d*)?", cell))


def _titled(rows: Sequence[Row], title: str | int) -> int | None:
    if isinstance(title, int):
        return title
    cells = ([cell.lower() for cell in row[1]] for row in rows)
    return next((row.index(title.lower()) for row in cells if title.lower() in row), None)


def _locate_names(
    path: Path, content: str, names: _Names, given: str | int | None
) -> tuple[list[Row], int, str]:
    """The rows under the delimiter that reveals the most image names, their column, and it."""
    best: tuple[int, list[Row], list[int], str] = (0, [], [], "")
    for delimiter in [_JSON] if content.lstrip().startswith('{"') else _DELIMITERS:
        rows = _json_rows(content, path) if delimiter == _JSON else _rows(content, delimiter, path)
        hits = Counter(
            c
            for _, cells in rows[:_PROBED_ROWS]
            for c, cell in enumerate(cells)
            if names.find(cell)
        )
        if given is not None:
            hits = Counter({c: n for c, n in hits.items() if c == _titled(rows, given)})
        if hits and max(hits.values()) > best[0]:
            most = max(hits.values())
            best = (most, rows, sorted(c for c, count in hits.items() if count == most), delimiter)
    _, rows, columns, delimiter = best
    if not columns:
        where = "no column that" if given is None else f"no column {given!r} that"
        raise ValueError(
            f"{path} has {where} names any of the images. It starts with {content[:80]!r}."
        )
    varied = [c for c in columns if len({_cell(row, c) for row in rows}) * 2 > len(rows)] or columns
    if len({tuple(frozenset(names.find(_cell(row, c))) for row in rows) for c in varied}) > 1:
        raise ValueError(
            f"The columns {varied} of {path} could each name the images. "
            f"Pass {option('name_column')}."
        )
    return rows, varied[0], delimiter


def _label_columns(
    path: Path,
    titles: list[str],
    body: Sequence[Row],
    names_at: int,
    given: str | int | list[str | int] | None,
) -> tuple[list[int], bool]:
    """The columns of the labels, and whether they make a vector."""
    others = sorted({c for _, cells in body for c, cell in enumerate(cells) if cell} - {names_at})
    shown = [_cell((0, titles), c) or c for c in others]
    advice = (
        f"Pass {option('label_column')} with one of {shown}, or {list_option('label_column')} "
        "with a list of them for a vector."
        if others
        else "It has only names."
    )
    if given is not None:
        columns = []
        for each in given if isinstance(given, list) else [given]:
            if (column := _titled([(0, titles)], each)) is None or column not in others:
                raise ValueError(f"There is no column {each!r} in {path}. {advice}")
            columns.append(column)
        return columns, isinstance(given, list)
    titled = [c for c in others if _cell((0, titles), c).lower() in _LABEL_TITLES]
    titled = titled or [c for c in others if _cell((0, titles), c).lower() == "tags"]
    if len(others) == 1 or len(titled) == 1:
        return titled or others, False
    cells = {_cell(row, c) for row in body for c in others} - {""}
    values = {as_number(cell) if _DECIMAL.fullmatch(cell) else None for cell in cells}
    if others and titles and (values <= {0, 1} or values <= {-1, 1}):  # a column for each class
        return others, True
    raise ValueError(f"It is not clear which column holds the labels in {path}. {advice}")
