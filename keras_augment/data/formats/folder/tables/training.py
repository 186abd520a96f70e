"""Reads the classes in the training split's table, for the table of another split beside it."""

import re
from pathlib import Path

from keras_augment.data.files.text import read_text
from keras_augment.data.formats.folder.tables.cells import (
    DELIMITERS,
    Grid,
    Row,
    cell_at,
    column_of,
    delimited_rows,
)
from keras_augment.data.formats.folder.tables.json_lines import is_json, json_rows
from keras_augment.data.formats.folder.tables.titles import form_of_name, is_title

_FLAG = re.compile(r"-?[01]([.,]0*)?")


def training_labels(path: Path, like: Grid) -> list[str]:
    """Returns the table's label cells, or for vectors the titles of its columns of 0 and 1.

    Its images may lie anywhere, so its rows and columns are found by their likeness to `like`.
    """
    content = read_text(path)
    delimiters = sorted(DELIMITERS, key=lambda each: each != like.delimiter)
    delimited = (delimited_rows(content, each, path) for each in delimiters)
    forms = {form_of_name(cell_at(row, like.names_at)) for row in like.body}
    titles = {title.lower() for title in like.titles if title}
    for rows in [json_rows(content, path)] if is_json(content) else delimited:
        header = next((row for row in rows if titles & {cell.lower() for cell in row[1]}), (-1, []))
        # CelebA and R give the column of names no title.
        if header[1] and len(rows[-1][1]) == len(header[1]) + 1 and not like.titles[0]:
            header = header[0], ["", *header[1]]
        names_at, labels_at = (_column(header, like, c) for c in (like.names_at, like.labels_at[0]))
        named = ((row, cell_at(row, names_at)) for row in rows if row[0] > header[0])
        body = [row for row, name in named if form_of_name(name) in forms and not is_title(name)]
        if like.is_vector:
            found = [
                title
                for column, title in enumerate(header[1])
                if column != names_at and all(_FLAG.fullmatch(cell_at(r, column)) for r in body)
            ]
        else:
            found = [cell_at(row, labels_at) for row in body]
        if body and any(found):
            return list(dict.fromkeys(filter(None, found)))
    return []


def _column(header: Row, like: Grid, column: int) -> int:
    """Returns the column that has the title of this one in `like`, or else the same place."""
    found = column_of([header], cell_at((0, like.titles), column))
    return column if found is None else found
