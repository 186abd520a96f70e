"""Gives numbers to the labels of image files, which come as folder names, cells or values."""

import re
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.arguments import describe, option, refuse
from keras_augment.data.core import labels
from keras_augment.data.files.paths import as_written
from keras_augment.data.formats.folder.parts import Part
from keras_augment.data.formats.folder.tables.cells import DECIMAL, GAP, as_number
from keras_augment.data.formats.folder.tables.features import NO_NAME, has_decimal_commas
from keras_augment.data.formats.folder.tables.table import Table
from keras_augment.data.formats.folder.tags import refuse_lists, tags_in


def of_table(
    table: Table, path: Path, class_names: list[str] | None, part: Part
) -> tuple[Sequence[Any], list[str] | None]:
    """Returns a table's labels as values, and the class names, which its titles may give."""
    if table.is_vector:
        return _vectors(table, class_names, part)
    cells = [as_written(cells[0]) for cells in table.labels]
    if table.separator or set(cells) & set(class_names or ()):
        return cells, class_names
    if table.titles[0].lower() == "tags" and not class_names:
        refuse_lists(cells, are_tags=True)
    # Numerals stay names if the training split has them beside other names.
    is_named = any(not (DECIMAL.fullmatch(c) or GAP.fullmatch(c)) for c in table.trained)
    if is_named and set(cells) <= set(table.trained):
        return cells, class_names
    return _typed(cells, table, path), class_names


def _vectors(
    table: Table, class_names: list[str] | None, part: Part
) -> tuple[Sequence[Any], list[str]]:
    vectors = np.array([list(map(as_number, cells)) for cells in table.labels])
    if np.isin(vectors, (-1, 1)).all():  # CelebA's way to write no and yes
        vectors = np.maximum(vectors, 0)
    titles = set(table.titles)
    if not class_names and titles & set(table.trained):
        part.class_names(titles, table.trained)  # which raises for a class that training lacks
        class_names = table.trained
    # A class without a column is absent from these images, unless its column was left out.
    fits = titles == set(class_names or ()) or (table.is_all and titles < set(class_names or ()))
    if class_names and fits and len(titles) == len(table.titles):
        ordered = np.zeros((len(vectors), len(class_names)))
        ordered[:, [class_names.index(title) for title in table.titles]] = vectors
        return list(ordered), class_names
    if class_names and len(class_names) != len(table.titles):
        raise refuse("class_names", class_names, f"a name for each of {len(table.titles)} columns")
    return list(vectors), class_names or table.titles


def multi_hot(
    values: Sequence[Any],
    separator: str,
    class_names: list[str] | None,
    part: Part,
    trained: Sequence[str],
) -> tuple[np.ndarray, list[str]]:
    """Splits each text into tags. Returns a float32 vector for each, and the class names."""
    if odd := [value for value in values if not isinstance(value, str)]:
        raise refuse("labels", odd[0], f"text, since {option('multi_label')} splits it")
    lists = [tags_in(text, separator) for text in values]
    tags = [tag for each in lists for tag in each]
    known = [tag for text in trained for tag in tags_in(text, separator)]
    if not tags:
        raise ValueError(f"No image has any tag. Check {option('label_column')}.")
    are_numbers = all(re.fullmatch(r"\d{1,5}", tag) for tag in {*tags, *known})
    if are_numbers and not set(tags) & set(class_names or ()):
        numbers = np.array(list(map(int, tags)))
        class_names = class_names or list(map(str, range(max(map(int, known or tags)) + 1)))
        if numbers.max() >= len(class_names):
            raise ValueError(
                f"There is a tag {numbers.max()}, but the classes are only 0 to "
                f"{len(class_names) - 1}. Pass {option('class_names')} with a name for each."
            )
    else:
        class_names = class_names or part.class_names(tags, known)
        numbers = labels.Numbering(class_names)(tags)
    vectors = np.zeros((len(lists), len(class_names)), "float32")
    vectors[np.repeat(np.arange(len(lists)), list(map(len, lists))), numbers] = 1
    return vectors, class_names


def _typed(cells: Sequence[str], table: Table, path: Path) -> Sequence[Any]:
    """Returns a table's label cells as integers, floats or class names."""
    if has_decimal_commas(cells, table.delimiter):
        cells = [cell.replace(",", ".") for cell in cells]
    # A plus sign and a fraction of zeros are a spreadsheet's doing. Other differences may be meant.
    plain = [re.sub(r"^\+|(\.0*|,0{0,2})$", "", cell) for cell in cells]
    plain = ["0" if cell == "-0" else cell for cell in plain]
    if all(re.fullmatch(r"-?\d{1,30}", cell) for cell in plain):
        require_one_spelling(plain, int, path)
        return list(map(int, plain))
    numbers = [cell for cell in cells if DECIMAL.fullmatch(cell) and "," not in cell]
    if len(numbers) == len(cells):
        require_one_spelling([cell or "0" for cell in plain], float, path)
        values = [float(cell) for cell in cells]
        whole = all(value.is_integer() and abs(value) < 2**53 for value in values)
        return list(map(int, values)) if whole else values
    texts = sorted(set(cells) - set(numbers))
    words = [t for t in texts if not (re.fullmatch(r"[+-]?[\d.,\s]+", t) or GAP.fullmatch(t))]
    if len(numbers) > len(cells) / 2 or not words:
        odd = min(texts, key=lambda text: bool(DECIMAL.fullmatch(text)))
        raise ValueError(
            f"The labels in {path} look like numbers, but {odd!r}, for "
            f"{table.images[cells.index(odd)].name}, is not a plain one. Write numbers with a "
            f"decimal point, or pass {option('multi_label')} if they are lists of tags, or "
            f"{option('class_names')} if they are names."
        )
    for gap in filter(NO_NAME.fullmatch, texts):
        raise ValueError(
            f"{path} has the label {gap!r} for {table.images[cells.index(gap)].name}, which marks "
            f"a missing one. Remove that row, or pass {option('class_names')} if it is a class."
        )
    require_one_spelling(texts, str.casefold, path)
    return cells


def require_one_spelling(
    cells: Sequence[str], meaning: Callable[[str], Hashable], path: Path
) -> None:
    spellings: dict[Hashable, str] = {}
    for cell in cells:
        if (first := spellings.setdefault(meaning(cell), cell)) != cell:
            raise ValueError(
                f"{path} has both the label {first!r} and {cell!r}. Spell them alike, or pass "
                f"{option('class_names')} if they are different classes."
            )


def numbered(
    values: Sequence[Any], class_names: list[str] | None, images: Sequence[Path]
) -> np.ndarray:
    """Returns the labels as numbers. Text is looked up in `class_names`."""
    if all(isinstance(value, str) for value in values):
        return labels.Numbering(class_names or ())(values)
    alike = len({np.shape(value) for value in values}) == 1
    numbers = labels.as_numbers(values) if alike else None
    if numbers is None:
        odd = _odd_one(values)
        raise ValueError(
            f"{option('labels')} must be all class names, or all numbers of one shape, but that "
            f"of {images[odd]} is {describe(values[odd])}. {labels.NO_GAPS}"
        )
    labels.check_named(numbers, class_names)
    return numbers


def _odd_one(values: Sequence[Any]) -> int:
    """Returns the place of a label that is no name among names, or is unlike the other numbers."""
    if any(are_names := [isinstance(value, str) for value in values]):
        return are_names.index(False)
    are_sound = [labels.as_numbers(value) is not None for value in values]
    if all(are_sound):
        are_sound = [np.shape(value) == np.shape(values[0]) for value in values]
    return are_sound.index(False) if False in are_sound else 0
