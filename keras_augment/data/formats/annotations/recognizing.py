"""Recognizes LabelMe's files and tables of boxes by their first bytes."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from keras_augment.data.files.paths import IMAGE_SUFFIX, first_letters, is_hidden
from keras_augment.data.files.zips import ZipError
from keras_augment.data.formats.folder.tables.box_titles import titled_box
from keras_augment.data.formats.folder.tables.cells import DELIMITERS

_SNIFFED_BYTES = 2**13
_MOST_SNIFFED = 20  # files in a folder, or lines in a file
# Old versions of LabelMe write the image before the shapes.
_LABELME_KEY = re.compile(r'"shapes"\s*:\s*\[\s*[{\]]|"imageData"\s*:')


def is_labelme(path: Path) -> bool:
    try:
        return path.suffix.lower() == ".json" and bool(_LABELME_KEY.search(_start(path)))
    except ZipError:  # so that it is reported with the other files, and can be skipped
        return True


def holds_labelme(folder: Path) -> bool:
    """Returns whether LabelMe's files lie in a folder, or in those directly inside it."""
    files = (itertools.islice(folder.glob(p), _MOST_SNIFFED) for p in ("*.json", "*/*.json"))
    return any(is_labelme(f) for f in itertools.chain(*files) if not is_hidden(f.name))


def is_box_table(path: Path) -> bool:
    """Returns whether a CSV file has a box's titles, or rows with an image's name and a box."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return False
    lines = _start(path).splitlines()[:_MOST_SNIFFED]
    return any(map(_has_box_titles, lines)) or (bool(lines) and _is_untitled_box(lines[0]))


def box_tables(folder: Path) -> Iterator[Path]:
    """Yields the tables of boxes in a folder, and in its folder of annotations."""
    for pattern in ("*.[ct]sv", "[Aa]nnotations/*.[ct]sv"):
        files = sorted(file for file in folder.glob(pattern) if not is_hidden(file.name))
        yield from filter(is_box_table, files[:_MOST_SNIFFED])


def _has_box_titles(line: str) -> bool:
    rows = (line.split(delimiter) for delimiter in DELIMITERS.strip() if delimiter in line)
    # In a row that names an image, "box" is a class.
    return not IMAGE_SUFFIX.search(line) and any(map(titled_box, rows))


def _is_untitled_box(line: str) -> bool:
    """Empty cells pass, as for an image without boxes. Only 0 and 1 are a vector of classes."""
    cells = re.split(r"[,;\t]", line.replace('"', ""))
    numbers = [cell for cell in cells if re.fullmatch(r" *(\d+(\.\d+)?)?", cell)]
    is_vector = all(cell.strip() in ("0", "1") for cell in numbers)
    return bool(IMAGE_SUFFIX.search(line)) and len(numbers) >= 4 and not is_vector


def _start(path: Path) -> str:
    return first_letters(path, _SNIFFED_BYTES).decode("ascii", "ignore")
