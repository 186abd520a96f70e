"""Finds a table's header, if it has one, and the columns that hold its labels."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from keras_augment.arguments import option
from keras_augment.data.core.problems import list_option
from keras_augment.data.files.paths import IMAGE_SUFFIX
from keras_augment.data.formats.folder.tables.boxes import holds_boxes, refuse_boxes
from keras_augment.data.formats.folder.tables.cells import (
    DECIMAL,
    Row,
    as_number,
    cell_at,
    column_of,
)
from keras_augment.data.formats.folder.tables.names import ImageNames

_LABEL_TITLES = ("label", "labels", "class", "category", "target")
_TITLE = re.compile(r"(.*[ _.-])?((file|image|img)?(name|path|id)|file|image|img|label|class)s?")


def is_title(cell: str) -> bool:
    return bool(_TITLE.fullmatch(cell.lower()))


def split_header(
    path: Path, above: list[Row], below: list[Row], names_at: int, given_titles: set[str]
) -> tuple[list[str], list[Row]]:
    """Returns the titles among the rows `above`, and those of the rows that are data.

    `above` holds the rows before the first one whose image exists. They may be remarks, the header,
    or rows of data whose images are missing, so they are compared with the rows `below`.
    """
    body = [row for row in below if row[1] not in [cells for _, cells in above]]
    patterns = {_pattern(cell_at(row, names_at)) for row in body}
    form_of = _pattern if len(patterns) == 1 and "0" in min(patterns) else form_of_name
    forms = {form_of(cell_at(row, names_at)) for row in body}
    others = {c for _, cells in body for c, cell in enumerate(cells) if cell} - {names_at}
    values = {c: {cell_at(row, c) for row in body} - {""} for c in others}
    numeric = [c for c in others if all(map(_is_number, values[c]))]

    def is_titled(row: Row) -> bool:
        cells = [cell.lower() for cell in row[1]]
        return any(is_title(cell) or cell in given_titles for cell in cells)

    def could_be_data(row: Row) -> bool:
        fits = all(_is_number(cell_at(row, c)) for c in numeric)
        return fits and form_of(cell_at(row, names_at)) in forms and not is_titled(row)

    def is_data(row: Row) -> bool:
        if others and all(cell_at(row, c) in values[c] for c in others):
            return True
        form = form_of_name(cell_at(row, names_at))
        under_titles = any(is_titled(other) for other in wide if other[0] < row[0])
        return could_be_data(row) and (form == "numbered" or bool(numeric) or under_titles)

    wide = [row for row in above if sum(map(bool, row[1])) > 1]
    missing = [
        r
        for r in above
        if form_of_name(cell_at(r, names_at)) == "file" or (r in wide and is_data(r))
    ]
    heads = [row for row in wide if row not in missing]
    if len(heads) > 1 and not is_titled(heads[-1]):
        if numeric and all(_is_number(cell_at(heads[-1], c)) for c in numeric):
            missing.append(heads.pop())  # a row of totals, under the titles
        elif is_titled(heads[-2]) and not re.search(r"\w", cell_at(heads[-1], names_at)):
            heads.pop()  # a row of units
    header = heads[-1] if heads else None
    if header and could_be_data(header):
        way_out = option("name_column", repr(cell_at(header, names_at)))
        raise ValueError(
            f"{path}, line {header[0]} could be the header, or could name a missing image. If it "
            f"is the header, pass {way_out}. Otherwise remove the row."
        )
    return header[1] if header else [], missing


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def form_of_name(name: str) -> str:
    if IMAGE_SUFFIX.fullmatch(Path(name).suffix):
        return "file"
    return "numbered" if re.search(r"\d", name) else "word"


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\d+([.,]\d*)?", cell))


def label_columns(
    path: Path,
    titles: list[str],
    body: Sequence[Row],
    names_at: int,
    names: ImageNames,
    given: str | int | list[str | int] | None,
) -> tuple[list[int], bool]:
    """Returns the columns of the labels, and whether they make a vector."""
    others = sorted({c for _, cells in body for c, cell in enumerate(cells) if cell} - {names_at})
    shown = [cell_at((0, titles), c) or c for c in others]
    advice = (
        f"Pass {option('label_column')} with one of {shown[:20]}, or {list_option('label_column')} "
        "with a list of them for a vector."
        if others
        else "It has only names."
    )
    if given is not None:
        columns = []
        for each in given if isinstance(given, list) else [given]:
            if (column := column_of([(0, titles)], each)) is None or column not in others:
                raise ValueError(f"There is no column {each!r} in {path}. {advice}")
            columns.append(column)
        return columns, isinstance(given, list)
    # Rows without an image, such as totals, are reported later, and say nothing of the columns.
    body = [row for row in body if names.find(cell_at(row, names_at))] if others[1:] else []
    if body and holds_boxes(titles, body, names_at):
        raise refuse_boxes(path)
    titled = [c for c in others if cell_at((0, titles), c).lower() in _LABEL_TITLES]
    titled = titled or [c for c in others if cell_at((0, titles), c).lower() == "tags"]
    if len(others) == 1 or len(titled) == 1:
        return titled or others, False
    cause = ""
    if others and titles:
        # There is a column for each class if each is mostly numbers, and those are 0 and 1.
        cells = [(row[0], c, cell) for c in others for row in body if (cell := cell_at(row, c))]
        numbers = [(line, c, cell) for line, c, cell in cells if DECIMAL.fullmatch(cell)]
        counted, filled = (Counter(c for _, c, _ in each) for each in (numbers, cells))
        values = {as_number(cell) for _, _, cell in numbers}
        if all(2 * counted[c] >= filled[c] for c in others):
            no = -1 if -1 in values and 0 not in values else 0
            odd = [(line, cell) for line, _, cell in numbers if as_number(cell) not in (no, 1)]
            if not odd:
                return others, True
            cause = ", since line {} has {!r} and not {} or 1".format(*min(odd), no)
    raise ValueError(f"It is not clear which column holds the labels in {path}{cause}. {advice}")
