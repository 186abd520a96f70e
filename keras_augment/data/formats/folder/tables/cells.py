"""Holds a table as rows of text cells, and reads those from delimited text such as CSV."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DELIMITERS = ",;\t| "
DECIMAL = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")
GAP = re.compile(r"|[+-]?(nan|inf(inity)?)|#?n/?a|<na>|null|none", re.IGNORECASE)  # among numbers

Row = tuple[int, list[str]]  # the line number and the cells


@dataclass(frozen=True)
class Grid:
    """Holds a table's rows of data, and says which columns have the names and the labels."""

    titles: list[str]  # empty if there is no header
    body: list[Row]
    names_at: int
    labels_at: list[int]
    is_vector: bool
    separator: str | None  # between the tags in a cell
    delimiter: str = ""  # between the cells, except in JSON


def delimited_rows(content: str, delimiter: str, path: Path) -> list[Row]:
    reader = csv.reader(
        io.StringIO(content, newline=""), delimiter=delimiter, skipinitialspace=True
    )
    rows, line = [], 1  # a row with a line break in a cell goes by its first line
    try:
        for cells in reader:
            rows.append((line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {reader.line_num}: {error}. Save the file as CSV."
        ) from None
    if delimiter == " ":  # where spaces at the end of a line make no cell
        rows = [(line, list(filter(None, cells))) for line, cells in rows]
    return [(line, cells) for line, cells in rows if any(cells)]


def cell_at(row: Row, column: int) -> str:
    return row[1][column] if column < len(row[1]) else ""


def column_of(rows: Sequence[Row], title: str | int) -> int | None:
    """Returns the first column in which `rows` have this title. An index is returned as it is."""
    if isinstance(title, int):
        return title
    cells = ([cell.lower() for cell in row[1]] for row in rows)
    return next((row.index(title.lower()) for row in cells if title.lower() in row), None)


def as_number(cell: str) -> float:
    return float(cell.replace(",", "."))
