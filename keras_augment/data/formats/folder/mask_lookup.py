"""Finds the mask files of images: in a folder of their own, beside the images, or in a list."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_augment.arguments import is_sequence, option, refuse
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.files.paths import as_paths, local
from keras_augment.data.formats.folder import pairing
from keras_augment.data.formats.folder.walking import images_in

_MASK_BESIDE = "_mask"  # the suffix by which Roboflow keeps masks among their images


@dataclass(frozen=True)
class MaskOptions:
    """Holds the user's arguments about masks."""

    place: Any  # a folder, a list of files, or None
    suffix: str | None
    classes: MaskClasses | None


def mask_files_for(
    images: list[Path], root: Path | None, masks: MaskOptions, folder: Path | None, may_guess: bool
) -> tuple[list[Path], Path | None, list[Path] | None]:
    """Returns the images less any masks among them, the masks' folder, and the mask files."""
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


def _apart_from_masks(
    files: list[Path], root: Path, suffix: str | None, *, required: bool
) -> tuple[list[Path], list[Path]]:
    """Separates the images from the masks that share their folder.

    If the user has named neither that folder nor a suffix, files are taken for masks only if images
    and masks pair up exactly.
    """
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


def listed_masks(masks: Any, count: int) -> list[Path | None] | None:
    if masks is None:
        return None
    if not is_sequence(masks, count):
        raise refuse("masks", masks, f"a folder, or a list of {count} paths")
    return [local(path) for path in as_paths("masks", list(masks))]
