"""Finds the image files that a user's arguments mean, with the label and the mask of each."""

import itertools
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_augment.arguments import is_sequence, option
from keras_augment.data.core.arrays import by_position, check_row_order
from keras_augment.data.files.paths import (
    IMAGE_SUFFIX,
    PathLike,
    as_paths,
    is_hidden,
    local,
    numeric_order,
    refuse_split,
    split_among,
    unwrapped,
)
from keras_augment.data.formats import layouts, side_files
from keras_augment.data.formats.folder import pairing
from keras_augment.data.formats.folder.label_lookup import Labels, labelled
from keras_augment.data.formats.folder.listing import Listing
from keras_augment.data.formats.folder.mask_lookup import MaskOptions, listed_masks, mask_files_for
from keras_augment.data.formats.folder.tables.options import TableOptions
from keras_augment.data.formats.folder.walking import images_in, is_image, splits_in


def find(
    given: PathLike | Sequence[PathLike],
    labels: Labels,
    masks: MaskOptions,
    split: str | None,
    class_names: list[str] | None,
    table: TableOptions,
) -> Listing[Path]:
    """Lists the images in a folder or a list, with their labels and masks."""
    columns = {"labels": labels, "masks": masks.place}
    labels, masks = by_position(labels), replace(masks, place=by_position(masks.place))
    mask_folder = None
    if isinstance(masks.place, str | os.PathLike):
        place = unwrapped(local(as_paths("masks", masks.place)[0]), split, may_be_class=False)
        mask_folder = _folder(place, split and _subfolder(place, split))
    is_auto = isinstance(labels, str) and labels == "auto"
    root = None
    if is_sequence(given):
        images = _listed_images(list(given))  # type: ignore[arg-type]
    else:
        place = local(as_paths("images", given)[0])
        inner = unwrapped(place, split, may_be_class=mask_folder is None)
        is_class = is_auto and not mask_folder and inner.name in (class_names or ())
        place = place if is_class else inner
        if is_auto and masks.place is None and masks.suffix is None and class_names is None:
            layouts.check_image_folder(place, split)
        root = _folder(place, split)
        images = _images_in(root, mask_folder)

    # With a folder of masks, subfolders only mirror that folder's, and are no classes.
    labels = None if is_auto and mask_folder else labels
    if is_auto and root and not class_names and _is_one_image_folder(root, images):
        labels = None
    images, mask_folder, mask_files = mask_files_for(images, root, masks, mask_folder, is_auto)
    found = labelled(images, root, labels, class_names, table)
    check_order("labels", columns["labels"], images, root)
    if mask_files is None:
        listed = listed_masks(masks.place, len(found.images))
        by_name = _by_name(found.images, listed) if root and listed else None
        if not by_name:
            check_order("masks", columns["masks"], found.images, root)
        return replace(found, masks=by_name or listed, mask_classes=masks.classes)
    stems = pairing.stems(found.images, root), pairing.stems(mask_files, root and mask_folder)
    paired = pairing.paired(*stems, mask_files, masks.suffix)
    if mask_folder and found.labels is None and not (class_names or masks.classes):
        found = replace(found, class_names=side_files.mask_class_names(mask_folder))
    return replace(found, masks=paired, mask_classes=masks.classes)


def _folder(folder: Path, split: str | None) -> Path:
    """Returns the folder that was given, or its subfolder for the split."""
    if not folder.is_dir():
        hint = layouts.hint(folder) or " Pass a folder, or a list of image files."
        raise FileNotFoundError(f"There is no folder {folder}.{hint}")
    splits = splits_in(folder)
    if split is None and len(splits) < 2:
        loose = splits and any(not is_hidden(p.name) and is_image(p) for p in folder.iterdir())
        return folder / splits[0] if splits and not loose else folder
    if not (chosen := split and _subfolder(folder, split)):
        raise refuse_split(split, splits, folder, "a subfolder")
    return folder / chosen


def _subfolder(folder: Path, split: str) -> str | None:
    if (folder / split).is_dir():
        return split
    return split_among(split, splits_in(folder)) if folder.is_dir() else None


def _listed_images(given: list[PathLike]) -> list[Path]:
    images = [Path(path) for path in as_paths("images", given)]
    for image in images:
        if not IMAGE_SUFFIX.fullmatch(image.suffix) and local(image).is_dir():
            raise ValueError(
                f"{image} is a folder, but a list given as `images` must hold image files. Pass "
                "the one folder that holds them all, or list the files."
            )
    return images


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


def _is_one_image_folder(root: Path, images: list[Path]) -> bool:
    """Returns whether all the images lie right in one subfolder with a name such as "images"."""
    folder = images[0].parent
    is_named = folder.parent == root and layouts.IMAGE_FOLDER.fullmatch(folder.name)
    return bool(is_named) and all(image.parent == folder for image in images)


def _by_name(images: list[Path], masks: list[Any]) -> list[Path | None] | None:
    """Returns the masks in the images' order, if their names pair them all."""
    own, theirs = pairing.stems(images, None), pairing.stems(masks, None)
    if len(set(theirs)) < len(theirs) or len(pairing.suffixes(own, theirs)) != 1:
        return None
    paired = pairing.paired(own, theirs, masks, None)
    return paired if set(paired) == set(masks) else None


def check_order(name: str, column: Any, images: list[Path], root: Path | None) -> None:
    """Raises unless it is clear which image each item of a list or a column goes with."""
    if not is_sequence(by_position(column)):
        return
    if check_row_order(column, images, from_folder=bool(root)) or not root:
        return
    for pair in itertools.pairwise(image.parts for image in images):
        first, second = next((a, b) for a, b in zip(*pair, strict=False) if a != b)
        # Names of one length, such as hashes, are in no doubt.
        if len(first) != len(second) and numeric_order(first) > numeric_order(second):
            raise ValueError(
                f"{option(name)} is a list, but the images of {root} have no one order: {first} "
                f"comes before {second} by the alphabet, and after it by number. Pass `images` "
                "as a list too, in the same order."
            )
