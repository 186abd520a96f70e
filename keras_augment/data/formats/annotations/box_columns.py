"""Finds the columns of a table of boxes, and the form in which its boxes are written."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from keras_augment.arguments import is_integer, is_sequence, one_of, option, refuse
from keras_augment.data.formats.annotations.box_rows import Sheet, parts_of
from keras_augment.data.formats.folder.tables import box_titles
from keras_augment.data.formats.folder.tables.box_titles import ANY_FORM, TitledBox, titled
from keras_augment.data.formats.folder.tables.cells import GAP, cell_at, column_of
from keras_augment.data.formats.folder.tables.numbers import is_number
from keras_augment.targets.boxes import BOX_FORMATS

Column = str | int

_MEANINGS = {
    "xyxy": "left, top, right and bottom",
    "xywh": "left, top, width and height",
    "center_xywh": "the centre, width and height",
    "yxyx": "top, left, bottom and right",
}


@dataclass(frozen=True)
class BoxOptions:
    """Holds the user's arguments about a table of boxes."""

    name_column: Column | None
    label_column: Column | None
    box_columns: list[Column] | None
    box_format: str | None

    @classmethod
    def checked(cls, name: Any, label: Any, box: Any, box_format: Any) -> "BoxOptions":
        for argument, value in (("name_column", name), ("label_column", label)):
            if value is not None and not _is_column(value):
                raise refuse(argument, value, "a column's title, or its index from 0")
        box = box.tolist() if hasattr(box, "tolist") else box
        listed = None if box is None else list(box) if is_sequence(box) else [box]
        if listed is not None and not (
            all(map(_is_column, listed)) and len(listed) == len(set(listed)) in (1, 4)
        ):
            raise refuse("box_columns", box, "four columns, or one, each by its title or index")
        return cls(name, label, listed, one_of("box_format", box_format, (None, *BOX_FORMATS)))

    @property
    def titles(self) -> set[str]:
        columns = self.name_column, self.label_column, *(self.box_columns or ())
        return {title.lower() for title in columns if isinstance(title, str)}


def _is_column(value: Any) -> bool:
    return isinstance(value, str) or (is_integer(value) and value >= 0)


class Columns:
    """Says which column holds what. It raises where the table and the arguments leave that open.

    `has_one_class` says that the user has named a single class, so that none needs a column.
    """

    def __init__(self, sheet: Sheet, names: int, given: BoxOptions, has_one_class: bool) -> None:
        self._sheet, self._given, self.names = sheet, given, names
        count = max(len(sheet.titles), *(len(cells) for _, cells in sheet.body))
        cells = ({cell_at(row, column) for row in sheet.body} for column in range(count))
        self._values = [{cell for cell in each if not GAP.fullmatch(cell)} for each in cells]
        self.label = None if given.label_column is None else self._find(given.label_column)
        self.box, self._forms = self._given_box() if given.box_columns else self._found_box()
        self.size = box_titles.size_columns(sheet.titles, self.box)
        flags = {key: titled(sheet.titles, title) for key, title in box_titles.FLAGS.items()}
        self.flag_key = next((key for key, columns in flags.items() if columns), None)
        self.flag = flags[self.flag_key][0] if self.flag_key else None
        if self.label is None:
            self.label = self._found_label(has_one_class)

    def box_format(self, are_fractions: bool) -> str:
        """Returns the form of the numbers in `box`. No title says whether they are fractions."""
        given, prefix = self._given.box_format, "rel_" * are_fractions
        if given is None and len(self._forms) == 1:
            return prefix + self._forms[0]
        shown = self._shown(self.box)
        if given is None:
            ways = [f"{_as_option(prefix + form)} for {_MEANINGS[form]}" for form in self._forms]
            raise ValueError(
                f"{self._sheet.path} does not say what the numbers in its columns {shown} mean. "
                f"Pass {', or '.join(ways)}."
            )
        if self._forms != ANY_FORM:
            given = given.replace("yxyx", "xyxy")  # the titles have put x before y already
        if given.removeprefix("rel_") not in self._forms:
            raise ValueError(
                f"{self._sheet.path} has the titles {shown}, which do not fit "
                f"{_as_option(given)}. If they are wrong, add {option('box_columns', shown)}."
            )
        return given

    def _given_box(self) -> TitledBox:
        columns = list(map(self._find, self._given.box_columns or ()))
        titles = [title if c in columns else "" for c, title in enumerate(self._sheet.titles)]
        box = None if self._given.box_format else box_titles.titled_box(titles)
        return box or TitledBox(columns, ANY_FORM)

    def _found_box(self) -> TitledBox:
        turning = box_titles.turning_columns(self._sheet.titles)
        if turning := [
            column for column in turning if any(cell.strip("0.,-") for cell in self._values[column])
        ]:
            raise ValueError(
                f"{self._sheet.path} has the column {self._shown(turning)[0]!r}, so its boxes may "
                "be turned. Export such boxes in DOTA's form, or if four columns do hold an "
                f"upright box, name them in {option('box_columns')}."
            )
        if box := box_titles.titled_box(self._sheet.titles):
            return box
        # Without titles, a box is four columns of numbers in a row, or four numbers in one.
        free = self._free([])
        are_numbers = (c in free and self._is_numeric(c) for c in range(len(self._values)))
        groups = itertools.groupby(enumerate(are_numbers), key=lambda each: each[1])
        runs = [[column for column, _ in run] for is_numeric, run in groups if is_numeric]
        found = [run for run in runs if len(run) == 4]
        found += [[c] for c in free if all(map(_is_whole_box, self._values[c] - {"[]"}))]
        if len(found) != 1:
            raise ValueError(
                f"{self._sheet.path} does not say which of its columns {self._shown(free)} hold "
                f"the boxes. Pass {option('box_columns')} with four of them, or with one that "
                f"holds all four numbers, and their form as {option('box_format')}."
            )
        return TitledBox(found[0], ANY_FORM)

    def _found_label(self, has_one_class: bool) -> int | None:
        titles, free = self._sheet.titles, self._free([*self.box, *self.size, self.flag])
        named = [column for column in titled(titles, box_titles.CLASS) if column in free]
        alike = [column for column in titled(titles, box_titles.LIKE_A_CLASS) if column in free]
        words = [column for column in free if not self._is_numeric(column)]
        is_untitled = all(title.isdecimal() for title in titles if title)  # as pandas numbers them
        found = [column for column in named if column in words] or named or alike
        if not found and is_untitled:
            found = words or free
        if len(found) == 1:
            return found[0]
        others = [column for column in free if column not in titled(titles, box_titles.NO_CLASS)]
        if not found and has_one_class:
            return None
        if not found and not others:  # an empty column of classes is a fault of each row
            return next(iter(titled(titles, box_titles.CLASS)), None)
        one_class = f", or {option('class_names')} with one name if there is only one class"
        raise ValueError(
            f"{self._sheet.path} does not say which column holds the classes. Pass "
            f"{option('label_column')} with one of {self._shown(found or others)}"
            f"{one_class * (not found)}."
        )

    def _free(self, taken: Sequence[int | None]) -> list[int]:
        """Returns the columns that hold anything, but for those whose use is known."""
        indices = titled(self._sheet.titles, box_titles.INDEX)
        known = {self.names, self.label, *taken, *filter(self._is_numeric, indices)}
        return [c for c, values in enumerate(self._values) if values and c not in known]

    def _is_numeric(self, column: int) -> bool:
        """A few other cells are faults of their rows, and do not change what the column is."""
        values = self._values[column]
        return 2 * sum(map(is_number, values)) >= len(values)

    def _find(self, given: Column) -> int:
        column = column_of([(0, self._sheet.titles)], given)
        if column is None or column >= len(self._values):
            raise ValueError(
                f"{self._sheet.path} has no column {given!r}. Its columns are "
                f"{self._shown(range(len(self._values)))}."
            )
        return column

    def _shown(self, columns: Sequence[int]) -> list[Column]:
        return [cell_at((0, self._sheet.titles), column) or column for column in columns]


def _is_whole_box(cell: str) -> bool:
    return len(parts := parts_of(cell)) == 4 and all(map(is_number, parts))


def _as_option(box_format: str) -> str:
    return option("box_format", f'"{box_format}"', as_typed=box_format)
