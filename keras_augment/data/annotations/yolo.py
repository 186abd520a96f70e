"""Reads YOLO's annotations: a YAML file for the set, and a text file for each image."""

import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.data import layouts, side_files
from keras_augment.data.annotations.annotations import (
    MAX_ANNOTATION_BYTES,
    AnnotatedImage,
    Annotations,
    Object,
    read_annotation_text,
)
from keras_augment.data.annotations.source import AnnotatedSource
from keras_augment.data.folder.walking import images_in, splits_in
from keras_augment.data.labels import tidied, warn_if_moved
from keras_augment.data.layouts import YOLO_NAME_FILES
from keras_augment.data.paths import PathLike, absolute, as_paths, chosen_split, is_hidden
from keras_augment.data.problems import MAX_PIXELS, Problem
from keras_augment.data.text import read_text

_SPLITS = ("train", "val", "valid", "test")
_MOST_CLASSES = 10**6
# How far outside 0 to 1 a coordinate may lie before it is refused, as probably being in pixels.
_SLACK = 0.5


class YoloSource(AnnotatedSource):
    """Reads a YOLO data set: boxes, polygons or poses, in a text file for each image.

    An image without such a file has no objects.

    Args:
        dataset: The set's YAML file, or its folder.
        split: The split to read, where the set has several: "train", "val" or "test".
        class_names: The name of each label, where no file gives them.
        channels: 1 to 4, to convert every image as Pillow would.
        on_error: "raise", or "skip" to leave out faulty objects and images, and report them.
        max_pixels: Larger images are refused.
        max_annotation_bytes: A larger annotation file is refused.
    """

    def __init__(
        self,
        dataset: PathLike,
        *,
        split: str | None = None,
        class_names: Sequence[str] | None = None,
        channels: int | None = None,
        on_error: str = "raise",
        max_pixels: int = MAX_PIXELS,
        max_annotation_bytes: int = MAX_ANNOTATION_BYTES,
    ) -> None:
        path = Path(as_paths("dataset", dataset)[0])
        location = absolute("dataset", path), split
        read = functools.partial(_read, path, split)
        super().__init__(
            read, location, class_names, channels, on_error, max_pixels, max_annotation_bytes
        )


def _read(path: Path, split: str | None, names: list[str] | None, max_bytes: int) -> Annotations:
    if not path.exists():
        raise FileNotFoundError(f"There is no {path}. Pass a YOLO set's YAML file, or its folder.")
    files = [path] if path.is_file() else layouts.yolo_files(path)
    if not files and split is None and path.name in _SPLITS:
        # The folder may be one split of a set whose YAML file lies above it.
        files = layouts.yolo_files(path.parent)
        split = path.name if files else None
    if len(files) > 1:
        raise ValueError(f"{path} has several YAML files. Pass one of {list(map(str, files))}.")
    config = _config(files[0], max_bytes) if files else {}
    if files:
        root, places = _places_in_config(config, files[0], split)
        own_names = _names_in_config(config, files[0])
    else:
        root, places = path, [_place_in_folder(path, split)]
        files = [path / name for name in YOLO_NAME_FILES if (path / name).is_file()][:1]
        own_names = side_files.names_in_lines(files[0]) if files else None
    if names and own_names:
        warn_if_moved(names, own_names)
    found = Annotations(names or own_names, files, relative=True)
    columns = _read_pose(config, found)
    for place in places:
        _list_images(place, root, found)
    if not any(image.file.is_file() for image in found.images):
        example = f", such as {found.images[0].file}" if found.images else ""
        layout = layouts.recognized(path)
        is_yolo = layout is not None and layout.source == "YoloSource"
        if not found.missing_images and not (is_yolo and split == "test" and found.images):
            hint = "" if is_yolo else layouts.hint(path)
            raise FileNotFoundError(f"{path} has no images with YOLO label files{example}.{hint}")
    found.images = [i for i in found.images if _read_objects(i, columns, max_bytes, found)]
    return found


def _config(file: Path, max_bytes: int) -> dict[str, Any]:
    import yaml

    if file.suffix.lower() not in (".yaml", ".yml") and (hint := layouts.hint(file)):
        raise ValueError(f"{file} is not a YOLO set's YAML file.{hint}")
    try:
        # This loader builds nothing but text, lists and dicts. So the class "no" stays "no".
        config = yaml.load(read_annotation_text(file, max_bytes), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise ValueError(f"{file} is not a YOLO set's YAML file, with 'train' and 'names'.")
    return {key: value for key, value in config.items() if value not in ("", "null", "~", [])}


def _texts(config: dict[str, Any], key: str, file: Path) -> list[str]:
    values = config[key] if isinstance(config[key], list) else [config[key]]
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"{file}: {key!r} must be one value, or a list of values.")
    return values


def _integers(texts: Sequence[str], key: str, file: Path) -> list[int]:
    if not all(re.fullmatch(r"\d{1,6}", text) for text in texts):
        raise ValueError(f"{file}: {key!r} needs whole numbers, but has {list(texts)[:9]}.")
    return list(map(int, texts))


def _names_in_config(config: dict[str, Any], file: Path) -> list[str] | None:
    count = _integers(_texts(config, "nc", file), "nc", file)[0] if "nc" in config else None
    if isinstance(config.get("names"), dict):
        texts = _texts({"names": list(config["names"].values())}, "names", file)
        by_label = dict(zip(_integers(list(config["names"]), "names", file), texts, strict=True))
        names = [by_label.get(n, str(n)) for n in range(max(by_label, default=-1) + 1)]
    elif "names" in config:
        names = _texts(config, "names", file)
    else:
        names = list(map(str, range(count or 0)))
    if count not in (None, len(names)):
        raise ValueError(f"{file}: 'nc' is {count}, but 'names' has {len(names)}. Correct one.")
    return list(map(tidied, names)) or None


def _read_pose(config: dict[str, Any], found: Annotations) -> int:
    """Notes the keypoints in `found`. Returns the numbers per keypoint, or 0 without poses."""
    if "kpt_shape" not in config:
        return 0
    file = found.files[0]
    shape = _integers(_texts(config, "kpt_shape", file), "kpt_shape", file)
    if len(shape) != 2 or shape[1] not in (2, 3) or not shape[0]:
        raise ValueError(f"{file}: 'kpt_shape' must be [keypoints, 2 or 3], but is {shape}.")
    found.keypoint_count = shape[0]
    if "flip_idx" in config:
        order = _integers(_texts(config, "flip_idx", file), "flip_idx", file)
        if [order[n] for n in order if n < len(order)] != list(range(shape[0])):
            raise ValueError(f"{file}: 'flip_idx' must pair up its {shape[0]} keypoints: {order}.")
        found.keypoint_pairs = [(n, other) for n, other in enumerate(order) if n < other] or None
    return shape[1]


def _places_in_config(
    config: dict[str, Any], file: Path, split: str | None
) -> tuple[Path, list[Path]]:
    """Returns the set's root, and the split's folders or lists of images."""
    splits = [name for name in _SPLITS if name in config]
    if not splits:
        raise ValueError(f"{file} names no folder of images, under any of {list(_SPLITS)}.")
    # `path` is often a folder on the set's first machine, so the YAML file's folder is tried too.
    roots = [file.parent / _posix(p) for p in _texts({"path": ""} | config, "path", file)]
    roots += [file.parent, file.parent / roots[0].name]
    found = []
    for entry in map(_posix, _texts(config, chosen_split(split, splits, file), file)):
        # Roboflow writes "../train/images" for a folder beside the file.
        tried = [(r, r / name) for r in roots for name in (entry.removeprefix("../"), entry)]
        if not (present := [(root, place) for root, place in tried if place.exists()]):
            raise FileNotFoundError(f"{file} names {entry!r}, but there is no {tried[1][1]}.")
        found.append(present[0])
    return found[0][0], [place for _, place in found]


def _posix(path: str) -> str:
    return path.replace("\\", "/")


def _place_in_folder(folder: Path, split: str | None) -> Path:
    """Returns the split's folder of images: `images/SPLIT`, `SPLIT/images` or just `SPLIT`."""
    place = folder / "images" if (folder / "images").is_dir() else folder
    splits = splits_in(place)
    if splits or split:
        place = place / chosen_split(split, splits, place)
    return place / "images" if (place / "images").is_dir() else place


def _label_file(image: Path) -> Path:
    """Returns an image's label file: under `labels` in place of `images`, or else beside it."""
    parts, beside = list(image.with_suffix(".txt").parts), image.with_suffix(".txt")
    if "images" not in parts[:-1]:
        return beside
    parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return beside if not Path(*parts).is_file() and beside.is_file() else Path(*parts)


def _list_images(place: Path, root: Path, found: Annotations) -> None:
    def add(image: Path, folder: Path) -> None:
        name = image.relative_to(folder) if image.is_relative_to(folder) else image
        found.images.append(AnnotatedImage(image, name.as_posix(), _label_file(image), str(image)))

    if place.is_file():  # a list of images
        found.files.append(place)
        for number, line in enumerate(read_text(place).splitlines(), start=1):
            tried = [folder / _posix(line.strip()) for folder in (place.parent, root)]
            if image := next(filter(Path.is_file, tried), None):
                add(image, root)
            elif line.strip():
                cause = f"there is no image {tried[0]}."
                found.missing_images.append(Problem(f"{place}, line {number}", None, cause))
        return
    for image in images_in(place):
        add(image, place)
    labels, known = _label_file(place / "any").parent, {image.file for image in found.images}
    for file in sorted(labels.rglob("*.txt")) if labels != place else ():
        if file not in known and not is_hidden(file.name) and file.name not in YOLO_NAME_FILES:
            found.missing_images.append(Problem(str(file), None, f"it has no image in {place}."))


def _read_objects(image: AnnotatedImage, columns: int, max_bytes: int, found: Annotations) -> bool:
    """Adds the objects in an image's label file to it. Returns whether that file was readable."""
    try:
        text = read_annotation_text(image.file, max_bytes) if image.file.is_file() else ""
    except ValueError as error:  # left out, since it would pass for an image without objects
        found.missing_images.append(Problem(str(image.path), None, str(error)))
        return False
    for number, line in enumerate(text.rstrip("\x1a").splitlines(), start=1):
        try:
            if line.strip():
                image.objects.append(_object(f"line {number}", line.split(), columns, found))
        except ValueError as error:
            found.note(image.file, f"line {number}", error)
    return True


def _object(entry: str, words: list[str], columns: int, found: Annotations) -> Object:
    try:
        label, *values = map(float, words)
    except ValueError:
        label, values = math.nan, []
    if not math.isfinite(label + sum(values)):
        raise ValueError(
            f"it must hold numbers with a decimal point and spaces between them, but is "
            f"{' '.join(words)[:80]!r}."
        )
    classes = len(found.class_names or ()) or _MOST_CLASSES
    if not (label.is_integer() and 0 <= label < classes):
        raise ValueError(f"its class is {words[0]}, but the classes are 0 to {classes - 1}.")
    is_polygon = not columns and len(values) >= 6 and len(values) % 2 == 0
    if not is_polygon and len(values) != 4 + found.keypoint_count * columns:
        rest = f" and {found.keypoint_count} keypoints" if columns else ", or a polygon's points"
        raise ValueError(
            f"it has {len(values)} numbers after the class, but needs a box's four{rest}."
            + " For poses, the YAML file needs 'kpt_shape'." * (not columns and len(values) > 5)
        )
    if not all(-_SLACK <= value <= 1 + _SLACK for value in (values if is_polygon else values[:4])):
        raise ValueError("its coordinates must be fractions of the image, from 0 to 1.")
    if is_polygon:
        xs, ys = values[::2], values[1::2]
        return Object(entry, int(label), [min(xs), min(ys), max(xs), max(ys)], (np.array(values),))
    x, y, width, height = values[:4]
    box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    keypoints = np.reshape(values[4:], (-1, columns)) if columns else None
    if keypoints is not None and columns == 2:  # then a point that is not marked lies at 0, 0
        keypoints = np.column_stack([keypoints, 2 * (keypoints > 0).any(axis=1)])
    return Object(entry, int(label), box, keypoints=keypoints)
