"""Finds a table's labels among the columns that are not further features."""

from collections.abc import Sequence
from pathlib import Path

from keras_augment.data.formats.folder.tables.cells import Row
from keras_augment.data.formats.folder.tables.features import columns_titled
from keras_augment.data.formats.folder.tables.names import ImageNames
from keras_augment.data.formats.folder.tables.options import TableOptions
from keras_augment.data.formats.folder.tables.titles import label_columns


def locate_labels(
    path: Path,
    titles: list[str],
    body: Sequence[Row],
    names_at: int,
    names: ImageNames,
    given: TableOptions,
) -> tuple[list[int], bool]:
    """Returns the columns of the labels, and whether they make a vector.

    A table with only names and features, such as that of a test set, has none.
    """
    features = set(columns_titled(path, titles, given.feature_titles)) - {names_at}
    if features and given.label_column is None:
        body = [
            (line, ["" if column in features else cell for column, cell in enumerate(cells)])
            for line, cells in body
        ]
        if {c for _, cells in body for c, cell in enumerate(cells) if cell} <= {names_at}:
            return [], False
    return label_columns(path, titles, body, names_at, names, given.label_column)
