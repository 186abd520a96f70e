"""Reads a table's numbers, in which a point or a comma may mark decimals or thousands."""

import math
import re
from collections.abc import Iterable

from keras_augment.data.formats.folder.tables.cells import DECIMAL, as_number

# Nothing in an image measures 100,000 pixels, so "191,814" has decimals.
_EITHER = re.compile(r"[+-]?[1-9]\d?([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d?(,\d{3}\.\d+|\.\d{3},\d+|[\s']\d{3}([.,]\d+)?)")
# What a mark stands for beside each delimiter, where no cell shows it. Spreadsheets save commas
# where a comma marks thousands, semicolons where a point does, and tabs everywhere. Thousands that
# were decimals after all lie outside the image, but the opposite mistake would go unnoticed.
_READINGS: dict[str, dict[str, str]] = {",": {",": "", ".": "."}, ";": {".": ""}, "\t": {}}


class Numbers:
    """Reads coordinates and sizes. The table's other `cells` settle what "1,234" means."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        marked = (cell for cell in cells if "." in cell or "," in cell)
        clear = (c for c in marked if is_number(c) and not _EITHER.fullmatch(c))
        self._decimal_marks = {max(".,", key=cell.rfind) for cell in clear}
        self._readings = _READINGS.get(delimiter, {".": "."})

    def __call__(self, cell: str) -> float:
        if _GROUPED.fullmatch(cell):
            return as_number(re.sub(r"[.,\s']", "", cell, count=1))
        if not (DECIMAL.fullmatch(cell) and math.isfinite(number := as_number(cell))):
            raise ValueError(f"{cell!r} is not a number.")
        if not (either := _EITHER.fullmatch(cell)) or either[1] in self._decimal_marks:
            return number
        if self._decimal_marks:
            return float(cell.replace(either[1], ""))
        if either[1] in self._readings:
            return float(cell.replace(either[1], self._readings[either[1]]))
        raise ValueError(
            f"{cell!r} could be {number:g} or {cell.replace(either[1], '')}. Save the numbers "
            "without a mark for thousands, or with another count of decimals."
        )


def is_number(cell: str) -> bool:
    return bool(DECIMAL.fullmatch(cell) or _GROUPED.fullmatch(cell))
