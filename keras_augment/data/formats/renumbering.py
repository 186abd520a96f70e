"""Matches the class names that a user gives with the data's own, so that labels follow their names.

The result is a *table*, which holds the new number of each stored class.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs.features import DROPPED
from keras_augment.data.core import labels
from keras_augment.targets.boxes import BOX_LABELS
from keras_augment.targets.table import CLASS_MASKS

Table = list[int]

TARGETS = ("labels", BOX_LABELS, CLASS_MASKS)  # the keys that hold classes


def folded(names: Sequence[str]) -> list[str]:
    return [labels.tidied(name).casefold() for name in names]


def table_for(given: Sequence[str], own: Sequence[str], offset: int = 0) -> Table | None:
    """Returns each class's place in `given`, or None if all stay where they are.

    A list that shares no name with `own` renames the classes by their place. So does any list for
    a class whose name only fills a gap (see `side_files.listed`).
    """
    gaps = {name for n, name in enumerate(own, offset) if name == str(n)} | {"background"}
    if not set(own) - gaps <= set(given):
        given, own = folded(given), folded(own)
    named, new = set(own) - gaps, set(given) - set(own)
    shared, lacking = named & set(given), named - set(given)
    if shared and lacking and new:
        raise ValueError(
            f"{option('class_names')} has the data's class {min(shared)!r}, but lacks "
            f"{min(lacking)!r} and adds {min(new)!r}. List all of the data's names, in any order, "
            "or rename all of its classes, in their own order."
        )
    numbering, listed, table = labels.Numbering(given), set(given), []
    for number, name in enumerate(own):
        in_its_place = given[number] if number < len(given) else None
        if in_its_place == name or (name not in listed and in_its_place in new):
            table.append(number)
        else:
            table.append(int(numbering([name])[0]) if name in listed else DROPPED)
    return None if table == list(range(len(own))) else table


def tables_for(table: Table, own: Sequence[str], targets: Collection[str]) -> dict[str, Table]:
    """Returns the table for each of these targets."""
    tables = {key: table for key in TARGETS if key in targets}
    if set(tables) == {"labels", CLASS_MASKS}:
        raise ValueError(
            f"{option('class_names')} reorders the labels' classes, and it is not clear whether "
            "the masks have the same classes. Leave it out, or keep the data's own order."
        )
    if {BOX_LABELS, CLASS_MASKS} <= set(tables) and folded(own[:1]) != ["background"]:
        # Such a mask holds 0 for the background, and else an object's label plus 1.
        tables[CLASS_MASKS] = [0, *(new if new == DROPPED else new + 1 for new in table)]
    return tables


def origins(table: Table, count: int) -> list[int]:
    """Returns the stored number of each of `count` classes, or `len(table)` for a new one."""
    stored = {new: old for old, new in enumerate(table)}
    return [stored.get(new, len(table)) for new in range(count)]


def category_ids(ids: list[int], table: Table | None, count: int) -> list[int]:
    """Puts a COCO set's ids in the classes' new order. A class that it lacks gets -1."""
    return [ids[old] if old < len(ids) else -1 for old in origins(table, count)] if table else ids


def _looked_up(classes: np.ndarray, table: Table, own: Sequence[str]) -> np.ndarray:
    """Renumbers labels. Padding stays as it is."""
    new = np.array(classes)
    for place, label in np.ndenumerate(classes):
        if label >= 0 and (label % 1 or label >= len(table) or table[int(label)] == DROPPED):
            name = own[int(label)] if label in range(len(own)) else label.item()
            raise ValueError(f"The labels {[name]} are not among {option('class_names')}.")
        new[place] = table[int(label)] if label >= 0 else label
    return new


@dataclass(frozen=True)
class Renumbering:
    """Renumbers the labels of the records that a source gives to the writer."""

    tables: Mapping[str, Table]
    own: Sequence[str]  # the source's names
    count: int  # of the new classes
    has_vectors: bool  # whether a label has a value for each class

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        if table := self.tables.get(BOX_LABELS):
            for key in record.keys() & {"bounding_boxes", "oriented_boxes"}:
                new = _looked_up(record[key]["labels"], table, self.own)
                record = record | {key: record[key] | {"labels": new}}
        if not (table := self.tables.get("labels")):
            return record
        label = record["labels"]
        if not self.has_vectors:
            return record | {"labels": _looked_up(label, table, self.own)}
        _looked_up(np.flatnonzero(label), table, self.own)  # no class that is dropped has weight
        return record | {"labels": np.pad(label, (0, 1))[origins(table, self.count)]}
