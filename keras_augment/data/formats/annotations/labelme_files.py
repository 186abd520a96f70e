"""Finds and parses the files of a LabelMe set: one split's JSON files, their images, and labels."""

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from keras_augment.arguments import describe, is_number, option
from keras_augment.data.core.index import Size
from keras_augment.data.core.labels import tidied
from keras_augment.data.files.paths import (
    SPLITS,
    as_written,
    chosen_split,
    is_hidden,
    located,
    training_twin,
)
from keras_augment.data.formats import side_files
from keras_augment.data.formats.annotations.annotations import read_annotation_text
from keras_augment.data.formats.annotations.labelme_shapes import IGNORE, Shape, shape_of
from keras_augment.data.formats.annotations.recognizing import is_labelme
from keras_augment.data.formats.folder.walking import images_in


@dataclass
class Document:
    """Holds what one JSON file says, less the image that it may embed."""

    file: Path
    damage: str | None = None  # why the whole file cannot be used
    image_path: str = ""
    embeds_image: bool = False
    size: Size | None = None
    shapes: list[Shape] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)  # by the number of a shape


def split_in(path: Path, folder: Path) -> str | None:
    """Returns the name of the split's folder that holds a file, as in "annotations/train"."""
    return next((p for p in path.relative_to(folder).parts[:-1] if p.lower() in SPLITS), None)


def files_of(folder: Path, split: str | None) -> tuple[str | None, list[Path], list[Path]]:
    """Returns the split's name, its JSON files, and the training split's if it is another."""
    files = _json_files(folder)
    splits = {split_in(file, folder) for file in files if is_labelme(file)}
    names = sorted(filter(None, splits))
    if split and not names and splits:
        raise ValueError(f"{folder} has no splits. Leave {option('split')} out.")
    if not names or (split is None and None in splits and len(names) == 1):
        twin = training_twin(folder)
        return None, files, _json_files(twin) if twin else []
    name = chosen_split(split, names, folder)
    training = [other for other in names if other != name and other.lower().startswith("train")]
    own, trained = ([f for f in files if split_in(f, folder) in s] for s in ([name], training))
    return name, own, trained


def _json_files(folder: Path) -> list[Path]:
    files = sorted(folder.glob("**/*.[jJ][sS][oO][nN]"))
    return [
        f for f in files if f.is_file() and not any(map(is_hidden, f.relative_to(folder).parts))
    ]


def listed_classes(folder: Path, split: str | None) -> tuple[Path, list[str]] | None:
    """Reads labels.txt. LabelMe's examples keep it beside the folder, and start it with a mark."""
    for path in (folder / (split or "") / "labels.txt", folder / "labels.txt"):
        if path.is_file():
            return path, _names_in(path)
    path = folder.parent / "labels.txt"
    names = _names_in(path) if path.is_file() else []
    is_meant = names[:1] == [IGNORE] or folder.name.lower() in SPLITS
    return (path, names) if names and is_meant else None


def _names_in(path: Path) -> list[str]:
    return list(dict.fromkeys(map(tidied, side_files.names_in_lines(path) or ())))


def documents(files: Sequence[Path], stems: set[str], max_bytes: int) -> Iterator[Document]:
    """Parses the files that are LabelMe's. So is a damaged one with any of the images' `stems`."""
    for file in files:
        if not (is_labelme(file) or as_written(file.stem) in stems):
            continue
        try:
            content = json.loads(read_annotation_text(file, max_bytes))
            if isinstance(content, dict) and "shapes" in content:
                yield _document(file, content)
        except (json.JSONDecodeError, RecursionError) as error:
            yield Document(file, f"it is not valid JSON ({error}).")
        except ValueError as error:
            yield Document(file, str(error))


def _document(file: Path, content: dict[str, Any]) -> Document:
    if not isinstance(entries := content.get("shapes"), list):
        raise ValueError(f"its 'shapes' must be a list, but is {describe(entries)}.")
    found = Document(
        file, None, str(content.get("imagePath") or ""), bool(content.get("imageData"))
    )
    sides: list[Any] = [content.get("imageHeight"), content.get("imageWidth")]
    sides = [int(side) if isinstance(side, str) and side.isdecimal() else side for side in sides]
    if all(is_number(side) and side > 0 for side in sides):  # X-AnyLabeling writes -1 for unknown
        found.size = int(sides[0]), int(sides[1])
    for number, entry in enumerate(entries, start=1):
        try:
            found.shapes.append(shape_of(entry, number))
        except ValueError as error:
            found.faults[number] = str(error)
    return found


class ImageFinder:
    """Finds a JSON file's image. Its own name counts most, since `imagePath` is often stale."""

    def __init__(self, root: Path, given: Path | None, split: str | None) -> None:
        if given and not given.is_dir():
            raise FileNotFoundError(f"{option('images')} names {given}, which is no folder.")
        self.folder, self._is_given = given or root, bool(given)
        self.by_stem: dict[str, list[Path]] = {}
        for image in images_in(self.folder):
            if split is None or split_in(image, self.folder) in (split, None):
                self.by_stem.setdefault(as_written(image.stem), []).append(image)
        self._folder_names = {image.parent.name for each in self.by_stem.values() for image in each}
        self._owners: dict[Path, Path] = {}

    def find(self, document: Document) -> Path:
        file, stated = document.file, PureWindowsPath(document.image_path)  # which takes / too
        own = self.by_stem.get(as_written(file.stem), [])
        others = self.by_stem.get(as_written(stated.stem), [])
        # A file that names an image beside it, where others lie too, means none of another folder.
        if file.parent.name in self._folder_names and len(stated.parts) < 2:
            own, others = (
                [i for i in each if i.parent.name == file.parent.name] for each in (own, others)
            )
        by_path = [] if self._is_given else _file_at(file.parent, stated)
        found = (
            [image for image in by_path if image.stem == file.stem]
            or [image for image in own if image.parent == file.parent]
            or by_path
            or own
            or others
        )
        found = [image for image in found if image.parent.name == file.parent.name] or found
        found = [image for image in found if image.name == stated.name] or found
        if len(found) > 1:
            raise ValueError(f"its image could be any of {list(map(str, found))}.")
        if not found:
            way_out = f"If it lies elsewhere, pass its folder as {option('images')}."
            if document.embeds_image:
                way_out += (
                    " The copy in 'imageData' is not read. To use it, write the result of "
                    f"base64.b64decode to {file.with_suffix(stated.suffix or '.png')}."
                )
            raise ValueError(f"there is no image {stated.name or file.stem!r}. {way_out}")
        if (other := self._owners.setdefault(found[0], file)) != file:
            raise ValueError(f"its image, {found[0]}, is that of {other} too.")
        return found[0]

    def name_of(self, image: Path) -> str:
        is_inside = image.is_relative_to(self.folder)
        return image.relative_to(self.folder).as_posix() if is_inside else image.name

    def warn_of_others(self) -> None:
        images = (image for each in self.by_stem.values() for image in each)
        if others := [image for image in images if image not in self._owners]:
            warnings.warn(
                f"{len(others)} image(s), such as {others[0]}, have no LabelMe file and are left "
                'out. To keep one as an image without objects, give it one with {"shapes": []}.',
                stacklevel=2,
            )


def _file_at(folder: Path, stated: PureWindowsPath) -> list[Path]:
    """Follows a path from the folder, so that each file has one spelling, without any ".."."""
    path = located("/") if stated.root else folder
    for part in stated.parts[bool(stated.anchor) :]:
        path = path.parent if part == ".." else path / part
    return [path] if path.is_file() else []
