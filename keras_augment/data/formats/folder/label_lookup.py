"""Finds each image's label: in its class folder, a table or a list, or through a function."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_augment.arguments import is_sequence, option, refuse
from keras_augment.data.core.problems import Problem
from keras_augment.data.files.paths import (
    SPLITS,
    PathLike,
    as_written,
    local,
    training_beside,
    training_twin,
)
from keras_augment.data.formats.folder import labelling, tags
from keras_augment.data.formats.folder.listing import Listing
from keras_augment.data.formats.folder.parts import Part
from keras_augment.data.formats.folder.tables.options import TableOptions
from keras_augment.data.formats.folder.tables.table import read_table
from keras_augment.data.formats.folder.walking import images_in, subfolders

Labels = str | PathLike | Sequence[Any] | Mapping[str, Any] | Callable[[str], Any] | None


def labelled(
    images: list[Path],
    root: Path | None,
    labels: Labels,
    class_names: list[str] | None,
    table: TableOptions,
) -> Listing[Path]:
    """Returns a listing of the images with their labels. A table may leave some images out."""
    twin = training_beside(root) if root and not class_names else None
    part = Part(images, bool(root and root.name.lower() not in SPLITS), twin)
    values: Sequence[Any] | None = None
    trained: Sequence[str] = ()  # the labels of the training split, where they are text
    problems: list[Problem] = []
    separator, read = table.multi_label, None
    if isinstance(labels, str) and labels == "auto":
        if root and any(image.parent != root for image in images):
            values, trained = _class_folders(root, images), _folder_names(twin) if twin else ()
            if not class_names:
                _refuse_sets(root, images)
            if not (class_names or separator):
                class_names = replace(part, is_whole=True).class_names(_folder_names(root), trained)
    elif isinstance(labels, str | os.PathLike):
        if not (path := local(labels)).is_file():
            raise FileNotFoundError(
                f"{option('labels')} names {labels}, but there is no such CSV file."
            )
        twin = None if class_names else training_beside(path)
        read = read_table(path, images, root or Path(), table, twin)
        part = Part(read.images, part.is_whole and len(read.images) == len(images), twin)
        images, problems, separator = read.images, read.problems, read.separator
        if images and read.titles:
            values, class_names = labelling.of_table(read, path, class_names, part)
            trained = read.trained
    elif callable(labels):
        values = [_label_of(labels, image) for image in images]
        if twin and isinstance(values[0], str):
            with contextlib.suppress(ValueError):  # the function may know only its own split
                trained = [_label_of(labels, image) for image in images_in(twin)]
            trained = trained if all(isinstance(label, str) for label in trained) else ()
    elif labels is not None:
        if not is_sequence(labels):
            raise refuse("labels", labels, "a list, a function, the path of a table or None")
        if len(values := list(labels)) != len(images):
            raise ValueError(
                f"{option('labels')} must be {len(images)} labels, one for each image, but there "
                f"are {len(values)}."
            )

    numbers = None
    if values is not None and separator:
        numbers, class_names = labelling.multi_hot(values, separator, class_names, part, trained)
    elif values is not None:
        if not class_names and all(isinstance(value, str) for value in values):
            tags.refuse_lists([*values, *trained])
            class_names = part.class_names(map(str, values), trained)
        numbers = labelling.numbered(values, class_names, images)
    names = [image.relative_to(root).as_posix() if root else str(image) for image in images]
    found = Listing(images, names, numbers, class_names, problems=problems)
    return replace(found, is_by_table=True, features=read.features) if read else found


def _label_of(function: Callable[[str], Any], image: Path) -> Any:
    try:
        return function(image.name)
    except Exception as error:
        raise ValueError(
            f"The `labels` function failed on {image.name!r} ({image}): {error!r}"
        ) from error


def _class_folders(root: Path, images: Sequence[Path]) -> list[str]:
    """Returns the class folder of each image."""
    if loose := [image for image in images if image.parent == root]:
        raise ValueError(
            f"{root} has class folders, but {len(loose)} image(s), such as {loose[0].name!r}, "
            f"are in none. Move them, or pass {option('labels', None, as_typed='none')} "
            "to read all the images without labels."
        )
    depth = len(root.parts)
    return [as_written(image.parts[depth]) for image in images]


def _folder_names(root: Path) -> list[str]:
    return [as_written(path.name) for path in subfolders(root)]


def _refuse_sets(root: Path, images: Sequence[Path]) -> None:
    """Raises if the subfolders are named as splits, or most hold the same two or more folders."""
    places = {image.parts[len(root.parts) : -1][:2] for image in images}
    outer = sorted({place[0] for place in places})
    inner = Counter(place[1] for place in places if place[:1] not in places)
    shared = sorted(name for name, count in inner.items() if 2 * count > len(outer))
    if len(shared) > 1:
        cause = f"hold the same folders, such as {shared[0]!r} and {shared[1]!r}"
    elif twins := [twin for name in outer if (twin := training_twin(root / name, levels=1))]:
        cause = f"are named as splits, such as {twins[0].name!r}"
    else:
        return
    raise ValueError(
        f"The subfolders of {root} {cause}, so they may be no classes. Pass one of them as "
        f"{option('split')}, or {option('labels', None, as_typed='none')} to read all the images "
        f"without labels, or {option('class_names')} if they are classes after all."
    )
