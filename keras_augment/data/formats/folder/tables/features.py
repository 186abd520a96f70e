"""Turns those of a table's columns that are further features into arrays."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.data.core.columns import as_column, side_by_side
from keras_augment.data.formats.folder.tables.cells import DECIMAL, GAP, column_of

Titles = str | list[str]  # of one column, or of several that make a vector

LIST_SEPARATOR = "\N{INVISIBLE SEPARATOR}"  # follows each item of a JSON list, in its cell
NESTED = "\N{OBJECT REPLACEMENT CHARACTER}"  # stands for an object, or for a list in a list
NO_NAME = re.compile(r"nan|#?n/a|<na>|null", re.IGNORECASE)  # which marks a gap among text


def columns_titled(path: Path, titles: list[str], wanted: Sequence[str]) -> list[int]:
    columns = []
    for title in wanted:
        column = titles.index(title) if title in titles else column_of([(0, titles)], title)
        if column is None:
            found = f"Its titles are {titles[:20]}." if titles else "Give it a row of titles."
            raise ValueError(f"`features` names {title!r}, but {path} has no such column. {found}")
        columns.append(column)
    return columns


def has_decimal_commas(cells: Sequence[str], delimiter: str) -> bool:
    """Returns whether the cells are numbers as a European spreadsheet saves them."""
    if delimiter not in (";", "\t") or not all(map(DECIMAL.fullmatch, cells)):
        return False
    commas = [cell for cell in cells if "," in cell]
    may_be_thousands = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    return not any("." in cell for cell in cells) and (delimiter == ";" or not may_be_thousands)


def arrays_of(
    features: Mapping[str, Titles],
    cells: Mapping[str, Sequence[str]],
    lines: Sequence[int],
    path: Path,
    delimiter: str,
) -> dict[str, np.ndarray]:
    """Returns each feature's array. `cells` holds each title's cells, from these `lines`."""

    def array(title: str) -> np.ndarray:
        return as_column(title, _values(title, cells[title], lines, path, delimiter))

    def vectors(titles: list[str]) -> np.ndarray:
        subjects = [f"The column {title!r} of {path}" for title in titles]
        return side_by_side(subjects, list(map(array, titles)))

    return {
        key: array(titles) if isinstance(titles, str) else vectors(titles)
        for key, titles in features.items()
    }


def _values(
    title: str, cells: Sequence[str], lines: Sequence[int], path: Path, delimiter: str
) -> list[Any]:
    """Reads a column as integers, floats, truth values or text. A JSON list gives a list."""
    lists = [cell.removesuffix(LIST_SEPARATOR).split(LIST_SEPARATOR) for cell in cells]
    items = [item for each in lists for item in each]
    present = [item for item in items if not GAP.fullmatch(item)]
    kind = _kind_of(present, delimiter) if present else float
    is_gap = (NO_NAME if kind is str else GAP).fullmatch
    for line, each in zip(lines, lists, strict=True):
        if any(not item or is_gap(item) or item == NESTED for item in each):
            raise ValueError(
                f"{path}, line {line} has no plain value for {title!r}. Fill that cell or remove "
                "the row, or leave the column out of `features`."
            )

    def value(item: str) -> Any:
        if kind is bool:
            return item.lower() == "true"
        return float(item.replace(",", ".")) if kind is float else kind(item)

    return [
        list(map(value, each)) if cell.endswith(LIST_SEPARATOR) else value(cell)
        for cell, each in zip(cells, lists, strict=True)
    ]


def _kind_of(items: Sequence[str], delimiter: str) -> type:
    if all(re.fullmatch(r"[+-]?\d+", item) for item in items):
        # Leading zeros and great lengths mark ids, which have to stay apart.
        are_plain = all(re.fullmatch(r"[+-]?(0|[1-9]\d{0,17})", item) for item in items)
        return int if are_plain else str
    if all(DECIMAL.fullmatch(item) and "," not in item for item in items):
        return float
    if has_decimal_commas(items, delimiter):
        return float
    return bool if all(item.lower() in ("true", "false") for item in items) else str
