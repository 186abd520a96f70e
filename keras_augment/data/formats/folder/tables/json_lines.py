"""Reads a table that is saved as JSON Lines, such as Hugging Face's `metadata.jsonl`."""

import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_augment.data.formats.folder.tables.cells import DECIMAL, GAP, Grid, Row, cell_at
from keras_augment.data.formats.folder.tables.features import LIST_SEPARATOR, NESTED, columns_titled
from keras_augment.data.formats.folder.tables.labels import locate_labels
from keras_augment.data.formats.folder.tables.names import ImageNames, locate_names
from keras_augment.data.formats.folder.tables.options import TableOptions


def is_json(content: str) -> bool:
    return bool(re.match(r'\s*\{\s*"', content))


def json_grid(path: Path, content: str, names: ImageNames, given: TableOptions) -> Grid:
    """Reads each line's object as a row. A label that is a list becomes a vector, or tags."""
    rows = json_rows(content, path)
    _, _, column = locate_names(path, [("", rows)], names, given.name_column)
    titles = rows[0][1]
    body = [row for row in rows if row[1] != titles]
    labels_at, is_vector = locate_labels(path, titles, body, column, names, given)
    if not labels_at:
        return Grid(titles, body, column, [], False, None)
    labels = [cell_at(row, labels_at[0]) for row in body]
    if length := _vector_length(labels):
        kept = [column, *columns_titled(path, titles, given.feature_titles)]
        body = [
            (line, [*(cells[c] for c in kept), *label.split(LIST_SEPARATOR)])
            for (line, cells), label in zip(body, labels, strict=True)
        ]
        titles = ["", *given.feature_titles, *map(str, range(length))]
        return Grid(titles, body, 0, list(range(len(kept), len(titles))), True, given.multi_label)
    if any(NESTED in label for label in labels):
        raise ValueError(
            f"{titles[labels_at[0]]!r} in {path} holds objects, not labels, or lists of lists. For "
            "boxes, export the set as COCO, or pass its records as dicts to ka.write_tfrecords."
        )
    has_lists = any(LIST_SEPARATOR in label for label in labels)
    separator = LIST_SEPARATOR if has_lists else given.multi_label
    return Grid(titles, body, column, labels_at, is_vector, separator)


def json_rows(content: str, path: Path) -> list[Row]:
    """Returns a row of all the keys, and then a row of cells for each line's object."""

    def as_item(value: Any) -> str:
        if isinstance(value, list | dict):
            return NESTED
        return (
            "" if value is None else str(int(value) if isinstance(value, bool) else value).strip()
        )

    def as_cell(value: Any) -> str:
        if isinstance(value, list):
            return LIST_SEPARATOR.join([*map(as_item, value), ""] if value else ["", ""])
        return as_item(value)

    objects: dict[int, dict[str, Any]] = {}
    for line, text in enumerate(io.StringIO(content, newline=None), start=1):
        try:
            objects |= {line: dict(json.loads(text))} if text.strip() else {}
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path}, line {line} is not one JSON object ({error}).") from None
        except RecursionError:
            raise ValueError(f"{path}, line {line} is nested too deeply to be a row.") from None
    keys = list(dict.fromkeys(key for each in objects.values() for key in each))
    return [(0, keys), *((n, [as_cell(each.get(k)) for k in keys]) for n, each in objects.items())]


def _vector_length(cells: Sequence[str]) -> int | None:
    """Returns the lists' length if they are vectors, such as one-hot labels, and not tags."""
    lists = [cell.split(LIST_SEPARATOR)[:-1] for cell in cells]
    items = {item for each in lists for item in each}
    numbers = {item for item in items if not GAP.fullmatch(item)}
    if len(set(map(len, lists))) > 1 or not numbers or not all(map(DECIMAL.fullmatch, numbers)):
        return None
    could_be_classes = all(map(str.isdecimal, numbers)) and all(len({*e}) == len(e) for e in lists)
    is_binary = numbers <= {"0", "1"} and len(lists[0]) > 1
    return len(lists[0]) if is_binary or not could_be_classes else None
