"""Finds each image's label: in its class folder, a table or a list, or through a function."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_augment.arguments import is_sequence, option, refuse
from keras_augment.data.folder import labelling
from keras_augment.data.folder.listing import Listing
from keras_augment.data.folder.tables.options import TableOptions
from keras_augment.data.folder.tables.table import read_table
from keras_augment.data.folder.walking import subfolders
from keras_augment.data.labels import alphabetical
from keras_augment.data.paths import (
    SPLITS,
    PathLike,
    as_written,
)
from keras_augment.data.problems import Problem

Labels = str | PathLike | Sequence[Any] | Mapping[str, Any] | Callable[[str], Any] | None


def labelled(
    images: list[Path],
    root: Path | None,
    labels: Labels,
    class_names: list[str] | None,
    table: TableOptions,
) -> Listing:
    """Returns a listing of the images with their labels. A table may leave some images out."""
    is_part = root is None or root.name.lower() in set(SPLITS) - {"train", "training"}
    values: Sequence[Any] | None = None
    problems: list[Problem] = []
    separator = table.multi_label
    if isinstance(labels, str) and labels == "auto":
        if root and any(image.parent != root for image in images):
            values, folders = _class_folders(root, images)
            if not separator:
                class_names = class_names or alphabetical(_shared_with_training(root, folders))
    elif isinstance(labels, str | os.PathLike):
        if not Path(labels).is_file():
            raise FileNotFoundError(
                f"{option('labels')} names {labels}, but there is no such CSV file."
            )
        read = read_table(Path(labels), images, root or Path(), table)
        is_part |= len(read.images) < len(images)
        images, problems, separator = read.images, read.problems, read.separator
        values, class_names = labelling.of_table(read, Path(labels), class_names)
    elif callable(labels):
        values = [_label_of(labels, image) for image in images]
    elif labels is not None:
        if not is_sequence(labels, len(images)):
            given_labels = f"{len(labels)} labels" if is_sequence(labels) else labels
            raise refuse(
                "labels", given_labels, f"{len(images)} labels, a function, a CSV file or None"
            )
        values = list(labels)

    numbers = None
    if values is not None and images and separator:
        numbers, class_names = labelling.multi_hot(values, separator, class_names, is_part=is_part)
    elif values is not None and images:
        numbers, class_names = labelling.numbered(values, class_names, is_part=is_part)
    names = [image.relative_to(root).as_posix() if root else str(image) for image in images]
    return Listing(images, names, numbers, class_names, problems=problems)


def _label_of(function: Callable[[str], Any], image: Path) -> Any:
    try:
        return function(image.name)
    except Exception as error:
        raise ValueError(
            f"The `labels` function failed on {image.name!r} ({image}): {error!r}"
        ) from error


def _class_folders(root: Path, images: Sequence[Path]) -> tuple[list[str], list[str]]:
    """Returns the class folder of each image, and the names of all the class folders."""
    if loose := [image for image in images if image.parent == root]:
        raise ValueError(
            f"{root} has class folders, but {len(loose)} image(s), such as {loose[0].name!r}, "
            f"are in none. Move them, or pass {option('labels', None, as_typed='none')} "
            "to read all the images without labels."
        )
    folders = sorted(as_written(path.name) for path in subfolders(root))
    return [as_written(image.relative_to(root).parts[0]) for image in images], folders


def _shared_with_training(root: Path, names: list[str]) -> list[str]:
    """Returns the training split's classes if `root` has some of them, so that labels agree."""
    trains = [root.parent / name for name in ("train", "training") if (root.parent / name).is_dir()]
    if not trains or root.name.lower() not in SPLITS:
        return names
    trained = sorted(as_written(path.name) for path in subfolders(trains[0]))
    if set(names) & set(trained) and (further := set(names) - set(trained)):
        raise ValueError(
            f"{root} has the classes {sorted(further)[:5]}, which {trains[0]} lacks, so their "
            f"labels would not agree. Pass the same {option('class_names')} for both."
        )
    return trained if set(names) <= set(trained) else names
