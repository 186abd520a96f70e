"""Finds the image files that a user's arguments mean, with the label and the mask of each."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from keras_augment.arguments import is_sequence
from keras_augment.data import layouts, side_files
from keras_augment.data.folder import pairing
from keras_augment.data.folder.label_lookup import Labels, labelled
from keras_augment.data.folder.listing import Listing
from keras_augment.data.folder.mask_lookup import MaskOptions, listed_masks, mask_files_for
from keras_augment.data.folder.tables.options import TableOptions
from keras_augment.data.folder.walking import images_in, is_image, splits_in
from keras_augment.data.paths import (
    PathLike,
    as_paths,
    is_hidden,
    natural_order,
    refuse_split,
)


def find(
    given: PathLike | Sequence[PathLike],
    labels: Labels,
    masks: MaskOptions,
    split: str | None,
    class_names: list[str] | None,
    table: TableOptions,
) -> Listing:
    """Lists the images in a folder or a list, with their labels and masks."""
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
    images, mask_folder, mask_files = mask_files_for(images, root, masks, mask_folder, is_auto)
    found = labelled(images, root, labels, class_names, table)
    if mask_files is None:
        return replace(
            found, masks=listed_masks(masks.place, len(found.images)), mask_classes=masks.classes
        )
    stems = pairing.stems(found.images, root), pairing.stems(mask_files, root and mask_folder)
    paired = pairing.paired(*stems, mask_files, masks.suffix)
    if mask_folder and found.labels is None and not (class_names or masks.classes):
        found = replace(found, class_names=side_files.mask_class_names(mask_folder))
    return replace(found, masks=paired, mask_classes=masks.classes)


def _folder(name: str, given: PathLike, split: str | None) -> Path:
    """Returns the folder that the argument `name` gives, or its subfolder for the split."""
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


def _warn_if_misordered(images: list[Path]) -> None:
    """Warns if alphabetical order, by which a list is paired, puts "10.png" before "2.png"."""
    by_number = sorted(images, key=lambda image: list(map(natural_order, image.parts)))
    for image, expected in zip(images, by_number, strict=True):
        if image != expected:
            warnings.warn(
                f"The list is paired with the images in alphabetical order, where {image} comes "
                f"before {expected}. To set the order yourself, pass the images as a list too.",
                stacklevel=2,
            )
            return
