"""Gives numbers to the labels of image files, which come as folder names, cells or values."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.arguments import option, refuse
from keras_augment.data import labels
from keras_augment.data.folder.tables.cells import as_number
from keras_augment.data.folder.tables.table import Table
from keras_augment.data.paths import as_written


def of_table(
    table: Table, path: Path, class_names: list[str] | None
) -> tuple[Sequence[Any], list[str] | None]:
    """Returns a table's labels as values, and the class names, which its titles may give."""
    if not table.is_vector:
        cells = [cells[0] for cells in table.labels]
        if table.separator:
            return cells, class_names
        if not class_names:
            _warn_of_tags(cells, table.titles[0], path)
        return _typed(cells, path, class_names), class_names
    vectors = np.array([list(map(as_number, cells)) for cells in table.labels], "float32")
    if vectors.size and np.isin(vectors, (-1, 1)).all():  # CelebA's way to write no and yes
        vectors = np.maximum(vectors, 0)
    if class_names and len(class_names) != len(table.titles):
        raise refuse("class_names", class_names, f"one name for each column of {table.titles}")
    if class_names and sorted(class_names) == sorted(table.titles):
        vectors = vectors.reshape(-1, len(class_names))
        vectors = vectors[:, [table.titles.index(name) for name in class_names]]
    return list(vectors), class_names or table.titles


def _warn_of_tags(cells: Sequence[str], title: str, path: Path) -> None:
    """Warns if the labels look like lists of tags.

    Names such as "golden retriever" have spaces too, but few of them share their words.
    """
    for separator in "|;, ":
        lists = [set(cell.split(separator)) for cell in set(cells)]
        uses = Counter(tag for tags in lists for tag in tags)
        sharing = sum(any(uses[tag] > 1 for tag in tags) for tags in lists)
        lengths = set(map(len, lists))
        combine = sharing > len(lists) * 2 / 3 and (len(lengths) > 1 or len(lists) >= len(uses))
        is_decimal = separator == "," and all(re.fullmatch(r"[-+\d,. ]+", cell) for cell in cells)
        if max(lengths, default=0) > 1 and (combine or title.lower() == "tags") and not is_decimal:
            example = next(cell for cell in cells if separator in cell)
            way_out = option("multi_label", repr(separator))
            warnings.warn(
                f"Labels in {path}, such as {example!r}, look like lists of tags, but each "
                f"combination is read as a class of its own. Pass {way_out} to split them, or "
                f"{option('class_names')} if they are whole names.",
                stacklevel=2,
            )
            return


def multi_hot(
    values: Sequence[Any], separator: str, class_names: list[str] | None, *, is_part: bool
) -> tuple[np.ndarray, list[str] | None]:
    """Splits each text into tags. Returns a float32 vector for each, and the class names."""
    if odd := [value for value in values if not isinstance(value, str)]:
        raise refuse("labels", odd[0], f"text, since {option('multi_label')} splits it")
    parts = (text.split(None if separator == " " else separator) for text in values)
    lists = [list(filter(None, map(labels.tidied, tags))) for tags in parts]
    tags: list[Any] = [tag for each in lists for tag in each]
    if not tags:
        raise ValueError(f"No image has any tag. Check {option('label_column')}.")
    if all(re.fullmatch(r"\d{1,5}", tag) for tag in tags) and not set(tags) & {
        *(class_names or ())
    }:
        tags = list(map(int, tags))
        class_names = class_names or [str(number) for number in range(max(tags) + 1)]
        if max(tags) >= len(class_names):
            raise refuse("class_names", class_names, f"long enough for the tag {max(tags)}")
    numbers, names = numbered(tags, class_names, is_part=is_part)
    vectors = np.zeros((len(lists), len(names or ())), "float32")
    vectors[np.repeat(np.arange(len(lists)), list(map(len, lists))), numbers] = 1
    return vectors, names


def _typed(cells: Sequence[str], path: Path, class_names: list[str] | None) -> Sequence[Any]:
    """Returns a table's label cells as integers, floats or class names."""
    cells = [as_written(cell) for cell in cells]
    if class_names and set(cells) & set(class_names):
        return cells
    # A plus sign and a fraction of zeros are a spreadsheet's doing. Other differences may be meant.
    plain = [re.sub(r"^\+|(\.0*|,0{0,2})$", "", cell) for cell in cells]
    plain = ["0" if cell == "-0" else cell for cell in plain]
    if all(re.fullmatch(r"-?\d{1,30}", cell) for cell in plain):
        _require_one_spelling(plain, int, path)
        return list(map(int, plain))
    numbers = [
        cell for cell in cells if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", cell)
    ]
    if len(numbers) == len(cells):
        _require_one_spelling([cell or "0" for cell in plain], float, path)
        values = [float(cell) for cell in cells]
        whole = all(value.is_integer() and abs(value) < 2**53 for value in values)
        return list(map(int, values)) if whole else values
    texts = sorted(set(cells) - set(numbers))
    if len(numbers) > len(cells) / 2 or all(
        re.fullmatch(r"[+-]?[\d.,\s]+", text) for text in texts
    ):
        raise ValueError(
            f"The labels in {path} look like numbers, but {texts[0]!r} is not a plain one. Write "
            f"numbers with a decimal point, or pass {option('class_names')} if they are names."
        )
    _require_one_spelling(texts, str.casefold, path)
    return cells


def _require_one_spelling(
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
    values: Sequence[Any], class_names: list[str] | None, *, is_part: bool
) -> tuple[np.ndarray, list[str] | None]:
    """Returns the labels as numbers, and the class names.

    `is_part` says that these images may be only part of a set, and so may lack some classes.
    """
    if all(isinstance(value, str) for value in values):
        names = class_names or labels.alphabetical(list(map(str, values)))
        if is_part and not class_names:
            warnings.warn(
                f"The labels are numbered by the {len(names)} classes that these images have, so "
                "another split that lacks a class would get other numbers. Pass the same "
                f"{option('class_names')} for every split.",
                stacklevel=2,
            )
        return labels.Numbering(names)(values), names
    alike = len({np.shape(value) for value in values}) == 1
    numbers = labels.as_numbers(values) if alike else None
    if numbers is None:
        one_of_each_kind = {(type(value), np.shape(value)): value for value in reversed(values)}
        shown = list(one_of_each_kind.values())[:5]
        raise refuse("labels", shown, "all class names, or all numbers of one shape")
    if numbers.ndim == 1 and numbers.dtype.kind == "i":
        labels.warn_if_unnamed(numbers.max(), class_names)
    return numbers, class_names
