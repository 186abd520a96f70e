"""Finds the files of a DOTA set: one split's images and labels, and the other splits' labels."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from keras_augment.arguments import option
from keras_augment.data.core.problems import Problem
from keras_augment.data.files.paths import (
    SPLITS,
    as_written,
    chosen_split,
    in_full,
    is_hidden,
    split_among,
    training_twin,
)
from keras_augment.data.formats import layouts
from keras_augment.data.formats.annotations.annotations import AnnotatedImage, Annotations
from keras_augment.data.formats.folder.walking import images_in, splits_in, subfolders

# DOTA's downloads have these folders beside those of the oriented boxes, with the same file names.
_OF_UPRIGHT_BOXES = re.compile(r"hbb|task2", re.IGNORECASE)


class Split(NamedTuple):
    """Names the folders of one split, and those that decide how its classes are numbered."""

    images: Path
    labels: Path | None  # a test split may have none
    all_labels: list[Path]  # of all the set's splits
    training_labels: list[Path]  # of a training set beside it, if that is no split of the same set


def split_of(given: Path, split: str | None) -> Split:
    if not given.is_dir():
        raise FileNotFoundError(f"There is no folder {given}.{layouts.hint(given)}")
    asked = split
    if layouts.DOTA_LABELS.fullmatch(given.name):
        root, versions = given.parent, [given]
    else:
        root = given
        if not (given / "images").is_dir() and (splits := splits_in(given)):
            root, split = given / chosen_split(split, splits, given), None
        versions = layouts.dota_folders(root)
    if len(versions) > 1:
        raise ValueError(
            f"{root} has several folders of labels. Pass one of {list(map(str, versions))}."
        )
    images, labels = root / "images", next(iter(versions), None)
    if labels and images.is_dir() and splits_in(images) and splits_in(labels):  # images/train
        name = chosen_split(split, splits_in(images), images)
        own = split_among(name, splits_in(labels))
        return Split(images / name, labels / own if own else None, [labels], [])
    here = in_full(root)
    if split and not split_among(split, [here.name]):
        raise ValueError(f"{given} has no splits. Leave {option('split')} out.")
    is_split = here.name.lower() in SPLITS
    others = [f for f in subfolders(here.parent) if f.name.lower() in SPLITS] if is_split else []
    all_labels = [folder for other in others for folder in _labels_like(labels, other)] or versions
    if not all_labels:
        raise FileNotFoundError(
            f"{root} has no folder 'labelTxt' with label files.{layouts.hint(given, asked)}"
        )
    if not images.is_dir():
        raise FileNotFoundError(f"{root} has no folder 'images'. Put the split's images there.")
    twin = None if len(others) > 1 else training_twin(root)
    return Split(images, labels, all_labels, _labels_like(labels, twin) if twin else [])


def _labels_like(labels: Path | None, other: Path) -> list[Path]:
    """Returns another split's folder of the same version as `labels`, or else all that it has."""
    versions = layouts.dota_folders(other)
    return [folder for folder in versions if labels and folder.name == labels.name] or versions


def label_files(folders: Iterable[Path]) -> list[Path]:
    return [
        file
        for folder in folders
        for file in sorted(folder.rglob("*.txt"))
        if not any(map(is_hidden, file.relative_to(folder).parts))
        if not _OF_UPRIGHT_BOXES.search(str(file.parent.relative_to(folder)))
    ]


def list_images(split: Split, found: Annotations) -> None:
    """Adds the split's images to `found`, each with the label file of the same name."""
    images = _by_stem(images_in(split.images))
    files = _by_stem(label_files([split.labels] if split.labels else []))
    for stem, image in images.items():
        name = image.relative_to(split.images).as_posix()
        file = files.get(stem, (split.labels or split.images) / f"{stem}.txt")
        found.images.append(AnnotatedImage(str(image), name, file, str(image)))
    for file in (file for stem, file in files.items() if stem not in images):
        found.missing_images.append(Problem(str(file), None, f"it has no image in {split.images}."))
    if not images:
        raise FileNotFoundError(f"There are no images in {split.images}. Put the split's there.")
    if files and (bare := [image for stem, image in images.items() if stem not in files]):
        warnings.warn(
            f"{len(bare)} image(s), such as {bare[0]}, have no label file, and are taken to have "
            "no objects. If that is right, give each an empty file.",
            stacklevel=2,
        )


def _by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(as_written(path.stem), path)) != path:
            raise ValueError(
                f"{other} and {path} have one name, by which images and labels are paired. Rename "
                "or remove one of them."
            )
    return found
