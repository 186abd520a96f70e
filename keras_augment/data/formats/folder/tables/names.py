"""Matches a table's cells to image files, and so finds the column that names the images."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from keras_augment.arguments import option
from keras_augment.data.files.paths import as_written
from keras_augment.data.formats.folder.tables.cells import Row, cell_at, column_of

_PROBED_ROWS = 1000


def _normal(name: str) -> str:
    return as_written(name).replace("\\", "/").removeprefix("./")


class ImageNames:
    """Finds an image by its path or its name, with or without the suffix, or in another case."""

    def __init__(self, images: Sequence[Path], folders: Sequence[Path]) -> None:
        self.example = images[0].name
        self._tiers: list[dict[str, set[Path]]] = [{}, {}, {}]
        for image in images:
            whole = image.absolute()
            inside = [
                whole.relative_to(f.absolute())
                for f in folders
                if whole.is_relative_to(f.absolute())
            ]
            for tier, paths in enumerate([[whole, *inside], [Path(image.name)]]):
                for path in paths:
                    for name in (_normal(str(path)), _normal(str(path.with_suffix("")))):
                        self._tiers[tier].setdefault(name, set()).add(image)
                        self._tiers[2].setdefault(name.lower(), set()).add(image)

    def find(self, cell: str) -> set[Path]:
        name = _normal(cell)
        return (
            self._tiers[0].get(name)
            or self._tiers[1].get(name)
            or self._tiers[2].get(name.lower(), set())
        )


def locate_names(
    path: Path,
    readings: Iterable[tuple[str, list[Row]]],
    names: ImageNames,
    given: str | int | None,
    excluded: Collection[int] = (),
) -> tuple[str, list[Row], int]:
    """Picks the reading of a table in which one column names the most images.

    A reading is a delimiter and the rows that it gives. Returns those two, and that column.
    The `excluded` columns are known to hold something else, such as numbers that match names.
    """
    best: tuple[int, str, list[Row], list[int]] = (0, "", [], [])
    for delimiter, rows in readings:
        hits = Counter(
            c
            for _, cells in rows[:_PROBED_ROWS]
            for c, cell in enumerate(cells)
            if c not in excluded and names.find(cell)
        )
        if given is not None:
            hits = Counter({c: n for c, n in hits.items() if c == column_of(rows, given)})
        if hits and max(hits.values()) > best[0]:
            most = max(hits.values())
            best = (most, delimiter, rows, sorted(c for c, count in hits.items() if count == most))
    _, delimiter, rows, columns = best
    if not columns:
        where = "no column that" if given is None else f"no column {given!r} that"
        raise ValueError(
            f"{path} has {where} names any of the images, such as {names.example!r}. Check the "
            f"folder of the images, or pass {option('name_column')}."
        )
    # Labels such as "1" can match image names too, but a column of labels repeats its values.
    varied = [c for c in columns if len({cell_at(row, c) for row in rows}) * 2 > len(rows)]
    varied = varied or columns
    if len({tuple(frozenset(names.find(cell_at(row, c))) for row in rows) for c in varied}) > 1:
        raise ValueError(
            f"The columns {varied} of {path} could each name the images. "
            f"Pass {option('name_column')}."
        )
    return delimiter, rows, varied[0]
