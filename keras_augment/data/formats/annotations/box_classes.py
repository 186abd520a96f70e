"""Numbers the classes of a table of boxes, alike for all the tables of one set."""

import re
from collections.abc import Sequence
from pathlib import Path

from keras_augment.data.core.labels import in_order, tidied
from keras_augment.data.files.paths import training_beside
from keras_augment.data.formats import side_files
from keras_augment.data.formats.annotations import box_rows
from keras_augment.data.formats.annotations.annotations import Annotations, after_training
from keras_augment.data.formats.annotations.box_columns import Columns
from keras_augment.data.formats.annotations.box_rows import Sheet
from keras_augment.data.formats.folder.labelling import require_one_spelling
from keras_augment.data.formats.folder.parts import Part
from keras_augment.data.formats.folder.tables.cells import GAP, Row, cell_at, column_of
from keras_augment.data.formats.folder.tables.numbers import is_number

ONLY_CLASS = "object"  # of a table that has no column of classes

_CLASS_NUMBER = re.compile(r"\+?(\d{1,4})([.,]0*)?")  # a longer one is a code, and so a name


def class_in(cell: str) -> str:
    """Returns the class that a cell names, or "" if the cell marks a gap."""
    if number := _CLASS_NUMBER.fullmatch(cell):
        return str(int(number[1]))
    is_gap = GAP.fullmatch(cell) and cell.lower() != "none"  # a class in sets of helmets and masks
    return "" if is_gap or cell == "-1" else tidied(cell)


def labels_by_class(names: Sequence[str], own: set[str]) -> dict[str, int]:
    """Maps each class to its label. Numbers that are not the `names` are labels already."""
    labels = {class_in(name): label for label, name in enumerate(names)}
    if _are_numbers(own) and not own & labels.keys():
        return {str(label): label for label in range(len(names))}
    return labels


def listed_beside(table: Path, found: Annotations, max_bytes: int) -> list[str] | None:
    """Reads keras-retinanet's classes.csv, which has a name and its number in each row."""
    if (path := table.parent / "classes.csv") == table or not path.is_file():
        return None
    for sheet in box_rows.readings_of(path, max_bytes):
        pairs = [sorted(cells, key=str.isdecimal) for _, cells in sheet.body if len(cells) == 2]
        numbered = [(int(number), tidied(name)) for name, number in pairs if number.isdecimal()]
        if numbered and len(numbered) >= len(sheet.body) - 1:  # one row may hold titles
            if len(dict(numbered)) < len(numbered):
                raise ValueError(f"{path} gives one number to two classes. Give each its own.")
            found.files.append(path)
            return side_files.listed(dict(numbered))
    return None


def of_training(sheet: Sheet, columns: Columns, found: Annotations, max_bytes: int) -> set[str]:
    """Returns the classes that have boxes in the training split's table, if this is another's.

    That table's images may lie anywhere, so its columns are found by their likeness to these.
    """
    if columns.label is None or not (twin := training_beside(sheet.path)):
        return set()
    found.files.append(twin)
    titles = [cell_at((0, sheet.titles), c) for c in (columns.label, columns.box[0])]
    for other in box_rows.readings_of(twin, max_bytes):
        heads: list[Row] = [(0, other.titles)] if other.titles else other.body[:1]
        places = [column_of(heads, title) if title else None for title in titles]
        if (None in places and any(titles)) or (other.titles and not any(titles)):
            continue  # it is a table of something else
        label, box = (
            own if place is None else place
            for own, place in zip((columns.label, columns.box[0]), places, strict=True)
        )
        boxed = (r for r in other.body if any(map(is_number, box_rows.parts_of(cell_at(r, box)))))
        if classes := {class_in(cell_at(row, label)) for row in boxed} - {""}:
            return classes
    return set()


def class_names(own: set[str], trained: set[str], part: Part, path: Path) -> list[str]:
    """Returns the names of the classes, where no list gives them."""
    if (every := own | trained) and _are_numbers(every):
        return list(map(str, range(max(map(int, every)) + 1)))
    require_one_spelling(in_order(every), str.casefold, path)
    if trained:
        return after_training(in_order(own), in_order(trained))
    return part.class_names(own)


def _are_numbers(classes: set[str]) -> bool:
    return all(map(_CLASS_NUMBER.fullmatch, classes))
