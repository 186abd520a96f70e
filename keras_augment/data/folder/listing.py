"""Finds the image files that a user means, with the label and the mask of each."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.arguments import is_sequence, option, refuse
from keras_augment.data import layouts, side_files
from keras_augment.data.folder import labelling, pairing
from keras_augment.data.folder.tables.options import TableOptions
from keras_augment.data.folder.tables.table import read_table
from keras_augment.data.folder.walking import images_in, is_image, splits_in, subfolders
from keras_augment.data.images.mask_classes import MaskClasses
from keras_augment.data.labels import alphabetical
from keras_augment.data.paths import (
    SPLITS,
    PathLike,
    as_paths,
    as_written,
    is_hidden,
    natural_order,
    refuse_split,
)
from keras_augment.data.problems import Problem

Labels = str | PathLike | Sequence[Any] | Mapping[str, Any] | Callable[[str], Any] | None

_MASK_BESIDE = "_mask"  # the suffix by which Roboflow keeps masks among their images


@dataclass(frozen=True)
class Listing:
    """Image files with their labels and masks, before any of them is opened."""

    images: list[Path]
    names: list[str]
    labels: np.ndarray | None = None
    class_names: list[str] | None = None
    masks: list[Path | None] | None = None
    mask_classes: MaskClasses | None = None
    problems: list[Problem] = field(default_factory=list)
    # What an annotation file adds.
    may_lack_masks: bool = False
    sizes: list[tuple[int, int] | None] | None = None
    places: list[str] | None = None  # by which a message names each image


@dataclass(frozen=True)
class MaskOptions:
    """What the user has said of the masks."""

    place: Any  # a folder, a list of files, or None
    suffix: str | None
    classes: MaskClasses | None


def _folder(name: str, given: PathLike, split: str | None) -> Path:
    folder = Path(as_paths(name, given)[0])
    if not folder.is_dir():
        hint = layouts.hint(folder) or " Pass a folder, or a list of image files."
        raise FileNotFoundError(f"There is no folder {folder}.{hint}")
    splits = splits_in(folder)
    if split is None and len(splits) < 2:
        loose = splits and any(not is_hidden(p.name) and is_image(p) for p in folder.iterdir())
        return folder / splits[0] if splits and not loose else folder
    if split is None or not (folder / split).is_dir():
        raise refuse_split(split, splits, folder, "a subfolder")
    return folder / split


def find(
    given: PathLike | Sequence[PathLike],
    labels: Labels,
    masks: MaskOptions,
    split: str | None,
    class_names: list[str] | None,
    table: TableOptions,
) -> Listing:
    mask_folder = None
    if isinstance(masks.place, str | os.PathLike):
        own_split = split if split and Path(masks.place, split).is_dir() else None
        mask_folder = _folder("masks", masks.place, own_split)
    is_auto = isinstance(labels, str) and labels == "auto"
    root = None
    if is_sequence(given):
        images = [Path(path) for path in as_paths("images", list(given))]  # type: ignore[arg-type]
    else:
        if is_auto and masks.place is None and masks.suffix is None and class_names is None:
            layouts.check_image_folder(Path(as_paths("images", given)[0]), split)
        root = _folder("images", given, split)  # type: ignore[arg-type]
        images = _images_in(root, mask_folder)
        if is_sequence(labels) or is_sequence(masks.place):
            _warn_if_misordered(images)

    # With a folder of masks, subfolders only mirror that folder's, and are no classes.
    labels = None if is_auto and mask_folder else labels
    images, mask_folder, mask_files = _mask_files(images, root, masks, mask_folder, is_auto)
    found = _labelled(images, root, labels, class_names, table)
    if mask_files is None:
        return replace(
            found, masks=_listed_masks(masks.place, len(found.images)), mask_classes=masks.classes
        )
    stems = pairing.stems(found.images, root), pairing.stems(mask_files, root and mask_folder)
    paired = pairing.paired(*stems, mask_files, masks.suffix)
    if mask_folder and found.labels is None and not (class_names or masks.classes):
        found = replace(found, class_names=side_files.mask_class_names(mask_folder))
    return replace(found, masks=paired, mask_classes=masks.classes)


def _mask_files(
    images: list[Path], root: Path | None, masks: MaskOptions, folder: Path | None, may_guess: bool
) -> tuple[list[Path], Path | None, list[Path] | None]:
    """The images less any masks among them, the masks' folder, and the files in it."""
    if not isinstance(masks.suffix, str | None):
        raise refuse("mask_suffix", masks.suffix, "text, such as '_mask'")
    is_shared = bool(root and folder and root.resolve() == folder.resolve())
    if root and (is_shared or (masks.place is None and (may_guess or masks.suffix))):
        images, beside = _apart_from_masks(images, root, masks.suffix, required=is_shared)
        if beside:
            return images, root, beside
    if masks.place is None and (masks.suffix or masks.classes):
        stray = option("mask_suffix" if masks.suffix else "mask_classes")
        raise ValueError(f"{stray} is given, but there are no masks. Pass {option('masks')} too.")
    return images, folder, list(images_in(folder)) if folder else None


def _labelled(
    images: list[Path],
    root: Path | None,
    labels: Labels,
    class_names: list[str] | None,
    table: TableOptions,
) -> Listing:
    """The images with their labels. A table may leave some out."""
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


def _images_in(root: Path, mask_folder: Path | None) -> list[Path]:
    excluded = mask_folder and mask_folder.resolve()
    unknown: list[Path] = []
    images = list(images_in(root, None if excluded == root.resolve() else excluded, (), unknown))
    if not images:
        raise FileNotFoundError(
            f"There are no image files in {root} or its subfolders.{layouts.hint(root)}"
        )
    if unknown:
        warnings.warn(
            f"{len(unknown)} file(s), such as {unknown[0]}, are not images that Pillow reads, "
            "and are left out.",
            stacklevel=2,
        )
    return images


def _apart_from_masks(
    files: list[Path], root: Path, suffix: str | None, *, required: bool
) -> tuple[list[Path], list[Path]]:
    """The images and the masks, where they share a folder. Unasked, only if all of them pair."""
    ending = pairing.without_extension(suffix or _MASK_BESIDE)
    masks = [file for file in files if file.stem.endswith(ending)]
    images = [file for file in files if not file.stem.endswith(ending)]
    if suffix is None and not required:
        wanted = masks and {stem + ending for stem in pairing.stems(images, root)}
        return (images, masks) if wanted == set(pairing.stems(masks, root)) else (files, [])
    if not (images and masks):
        raise ValueError(
            f"{root} does not hold both images and masks whose names end in {ending!r}. Pass "
            f"the right {option('mask_suffix')}, or the masks' own folder as {option('masks')}."
        )
    return images, masks


def _warn_if_misordered(images: list[Path]) -> None:
    """A list pairs with a folder's files in alphabetical order, which few expect of numbers."""
    by_number = sorted(images, key=lambda image: list(map(natural_order, image.parts)))
    for image, expected in zip(images, by_number, strict=True):
        if image != expected:
            warnings.warn(
                f"The list is paired with the images in alphabetical order, where {image} comes "
                f"before {expected}. To set the order yourself, pass the images as a list too.",
                stacklevel=2,
            )
            return


def _label_of(function: Callable[[str], Any], image: Path) -> Any:
    try:
        return function(image.name)
    except Exception as error:
        raise ValueError(
            f"The `labels` function failed on {image.name!r} ({image}): {error!r}"
        ) from error


def _class_folders(root: Path, images: Sequence[Path]) -> tuple[list[str], list[str]]:
    if loose := [image for image in images if image.parent == root]:
        raise ValueError(
            f"{root} has class folders, but {len(loose)} image(s), such as {loose[0].name!r}, "
            "are in "
            f"none. Move them, or pass {option('labels', None, as_typed='none')} "
            "to read all the images without labels."
        )
    folders = sorted(as_written(path.name) for path in subfolders(root))
    return [as_written(image.relative_to(root).parts[0]) for image in images], folders


def _shared_with_training(root: Path, names: list[str]) -> list[str]:
    """A split that lacks some classes must still number the rest as the training split does."""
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


def _listed_masks(masks: Any, count: int) -> list[Path | None] | None:
    if masks is None:
        return None
    if not is_sequence(masks, count):
        raise refuse("masks", masks, f"a folder, or a list of {count} paths")
    return [Path(path) for path in as_paths("masks", list(masks))]
