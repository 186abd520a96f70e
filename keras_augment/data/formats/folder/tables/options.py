"""Checks the arguments that say how a table is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from keras_augment.arguments import is_integer, is_sequence, option, refuse
from keras_augment.data.core.problems import list_option
from keras_augment.data.formats.folder.tables.features import Titles


@dataclass(frozen=True)
class TableOptions:
    """Holds the user's arguments about a table's columns."""

    name_column: str | int | None
    label_column: str | int | list[str | int] | None
    multi_label: str | None
    features: Mapping[str, Titles] = field(default_factory=dict)  # the columns of each key

    @classmethod
    def checked(cls, name_column: Any, label_column: Any, multi_label: Any) -> "TableOptions":
        def is_column(value: Any) -> bool:
            return isinstance(value, str) or (is_integer(value) and value >= 0)

        if name_column is not None and not is_column(name_column):
            raise refuse("name_column", name_column, "a column's title, or its index from 0")
        label_column = label_column.tolist() if hasattr(label_column, "tolist") else label_column
        label_column = list(label_column) if is_sequence(label_column) else label_column
        listed = label_column if isinstance(label_column, list) else [label_column]
        if label_column is not None and not (listed and all(map(is_column, listed))):
            raise refuse(
                "label_column", label_column, "a title, an index from 0, or a list of those"
            )
        if multi_label is not None and not (isinstance(multi_label, str) and multi_label):
            raise refuse(
                "multi_label", multi_label, "the text between two tags, such as ' ' or '|'"
            )
        if multi_label and isinstance(label_column, list):
            raise ValueError(
                f"{option('label_column')} must be one column, with {option('multi_label')}. "
                f"Received: {list_option('label_column', label_column)}"
            )
        return cls(name_column, label_column, multi_label)

    @property
    def titles(self) -> set[str]:
        labels = self.label_column if isinstance(self.label_column, list) else [self.label_column]
        named = self.name_column, *labels, *self.feature_titles
        return {title.lower() for title in named if isinstance(title, str)}

    @property
    def feature_titles(self) -> list[str]:
        lists = ([each] if isinstance(each, str) else each for each in self.features.values())
        return list(dict.fromkeys(title for titles in lists for title in titles))
