"""Recognizes a table that holds a box in each row, and so has no one label for an image."""

import re
from collections.abc import Sequence
from pathlib import Path

from keras_augment.arguments import option
from keras_augment.data.formats.folder.tables.cells import DECIMAL, Row, as_number, cell_at

_LEFT_EDGE = re.compile(r"(b?box)?(x(min|[01c]|cent(er|re))?|(c|min|cent(er|re))x|left)")
_ACROSS = re.compile(r"(b?box)?(x(max|[12])|maxx|right|w|width)")
_WHOLE_BOX = re.compile(r"(b|bounding)?box(es)?")


def holds_boxes(titles: Sequence[str], body: Sequence[Row], names_at: int) -> bool:
    """Returns whether four columns hold coordinates, or one column holds all four."""
    plain = [re.sub(r"[\W_]", "", title.lower()) for title in titles]
    coordinates = []
    for column in set(range(max(len(cells) for _, cells in body))) - {names_at}:
        title = cell_at((0, plain), column)
        cells = {cell_at(row, column) for row in body} - {""}
        if _WHOLE_BOX.fullmatch(title) and any(len(re.findall(r"[\d.]+", c)) > 3 for c in cells):
            return True
        if cells and all(map(DECIMAL.fullmatch, cells)):
            coordinates.append((title, set(map(as_number, cells))))
    if len(coordinates) < 4 or all(max(values) <= 1 and not titles for _, values in coordinates):
        return False
    named = (
        any(each.fullmatch(title) for title, _ in coordinates) for each in (_LEFT_EDGE, _ACROSS)
    )
    return not titles or all(named)


def refuse_boxes(path: Path) -> ValueError:
    return ValueError(
        f"{path} holds boxes, one in each row, but {option('labels')} gives one label to a whole "
        f"image. Read the boxes with ka.BoxTableSource({str(path)!r}). If each image has one "
        f"label, name its column in {option('label_column')}."
    )
