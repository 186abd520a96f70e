"""Reads YOLO's annotations: a YAML file for the set, and a text file for each image."""

import functools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.arguments import describe, one_of, option
from keras_augment.data.core.labels import moved_name, tidied
from keras_augment.data.core.problems import MAX_PIXELS, Problem
from keras_augment.data.files.paths import (
    SPLITS,
    PathLike,
    absolute,
    chosen_split,
    given_path,
    is_hidden,
    local,
    training_twin,
)
from keras_augment.data.files.text import read_text
from keras_augment.data.formats import layouts, side_files
from keras_augment.data.formats.annotations.annotations import (
    MAX_ANNOTATION_BYTES,
    AnnotatedImage,
    Annotations,
    after_training,
    label_lines,
    read_annotation_text,
)
from keras_augment.data.formats.annotations.source import AnnotatedSource
from keras_augment.data.formats.annotations.table import LEFT_OUT, Table, TableBuilder
from keras_augment.data.formats.folder.walking import images_in, splits_in
from keras_augment.data.formats.layouts import YOLO_NAME_FILES
from keras_augment.libraries import yaml
from keras_augment.targets.boxes import BOX_FORMATS

_MOST_CLASSES = 10**6
# How far outside 0 to 1 a coordinate may lie before it is refused, as probably being in pixels.
_SLACK = 0.5


class YoloSource(AnnotatedSource):
    """Reads a YOLO data set: boxes, oriented boxes, polygons or poses, in a file for each image.

    An image without such a file has no objects. Where every row has four points, the records have
    `oriented_boxes` too.

    Polygons and those four points give instance masks, `kpt_shape` gives keypoints, and `flip_idx`
    their pairs. A repeated row counts once. A label file lies at its image's path with "labels" in
    place of "images", or beside the image. Without a YAML file, class names come from
    "classes.txt". A YAML file's paths are taken as written. Only if "../train/images" does not
    exist is it read as "train/images", which is what Roboflow means.

    Args:
        dataset: The set's YAML file, or its folder or zip.
        split: The split to read, where the set has several: "train", "val" or "test".
        segmented: Whether to leave out the images in which an object has only a box.
        class_names: The name of each label. If they are the set's own names in another order, the
            labels are renumbered to match.
        box_format: The form of each box, named as for a pipeline. By default it is
            "rel_center_xywh", and a set whose boxes seem to be pixels or corners is refused.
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
        segmented: bool = False,
        class_names: Sequence[str] | None = None,
        box_format: str | None = None,
        channels: int | None = None,
        on_error: str = "raise",
        max_pixels: int = MAX_PIXELS,
        max_annotation_bytes: int = MAX_ANNOTATION_BYTES,
    ) -> None:
        path = given_path("dataset", dataset, split)
        location = absolute("dataset", path), split
        box_format = one_of("box_format", box_format, (None, *BOX_FORMATS))
        read = functools.partial(_read, path, split, box_format)
        limits = max_pixels, max_annotation_bytes
        super().__init__(read, location, segmented, class_names, channels, on_error, *limits)


def _read(
    path: Path, split: str | None, box_format: str | None, names: list[str] | None, max_bytes: int
) -> tuple[Annotations, Table]:
    if not path.exists():
        raise FileNotFoundError(f"There is no {path}. Pass a YOLO set's YAML file, or its folder.")
    files = [path] if path.is_file() else layouts.yolo_files(path)
    if not files and split is None and path.name.lower() in SPLITS:
        # The folder may be one split of a set whose YAML file lies above it.
        files = layouts.yolo_files(path.parent)
        split = path.name if files else None
    if len(files) > 1:
        raise ValueError(f"{path} has several YAML files. Pass one of {list(map(str, files))}.")
    config = _config(files[0], max_bytes) if files else {}
    if files:
        root, places = _places_in_config(config, files[0], split)
    else:
        root, places = path, [_place_in_folder(path, split)]
        folders = [path, *(f for f in (places[0].parent, places[0]) if f.is_relative_to(path))]
        files = [f / name for f in folders for name in YOLO_NAME_FILES if (f / name).is_file()][:1]
    own = _names_in(files[0], max_bytes) if files else []
    twin = training_twin(files[0]) if own and not names else None
    if twin and (twin.name in YOLO_NAME_FILES or layouts.is_yolo(twin)):
        names, files = after_training(own, _names_in(twin, max_bytes)), [*files, twin]
    is_reordered = bool(names and moved_name(names, own))
    found = Annotations(own if is_reordered else names or own or None, files, "line")
    found.box_format, found.is_format_stated = box_format or "rel_center_xywh", bool(box_format)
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
    table = _read_objects(found, columns, max_bytes)
    found.is_oriented = 0 < len(table.corners) == len(table.images)
    if names and is_reordered:
        _renumber(found, table, own, names)
    return found, table


def _renumber(found: Annotations, table: Table, own: list[str], names: list[str]) -> None:
    labels = np.array([names.index(name) if name in names else -1 for name in own])[table.labels]
    for row in np.flatnonzero(labels < 0):
        cause = f"its class, {own[table.labels[row]]!r}, is not among {option('class_names')}."
        found.note(found.images[table.images[row]].file, table.entries[row], cause)
    table.labels, table.images[labels < 0] = labels, LEFT_OUT
    found.class_names = names


def _config(file: Path, max_bytes: int) -> dict[str, Any]:
    if file.suffix.lower() not in (".yaml", ".yml") and (hint := layouts.hint(file)):
        raise ValueError(f"{file} is not a YOLO set's YAML file.{hint}")
    try:
        # This loader builds nothing but text, lists and dicts. So the class "no" stays "no".
        config = yaml.load(read_annotation_text(file, max_bytes), yaml.BaseLoader)
    except RecursionError:
        raise ValueError(f"{file} is nested too deeply for a YOLO set's YAML file.") from None
    except yaml.YAMLError as error:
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
    if (odd := next((t for t in texts if not re.fullmatch(r"\d{1,6}", t)), None)) is not None:
        raise ValueError(f"{file}: {key!r} needs whole numbers, but has {describe(odd)}.")
    return list(map(int, texts))


def _names_in(file: Path, max_bytes: int) -> list[str]:
    if file.name in YOLO_NAME_FILES:
        return side_files.names_in_lines(file) or []
    config = _config(file, max_bytes)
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
    return list(map(tidied, names))


def _read_pose(config: dict[str, Any], found: Annotations) -> int:
    """Notes the keypoints in `found`. Returns the numbers per keypoint, or 0 without poses."""
    if "kpt_shape" not in config:
        return 0
    file = found.files[0]
    shape = _integers(_texts(config, "kpt_shape", file), "kpt_shape", file)
    if len(shape) != 2 or shape[1] not in (2, 3) or not shape[0]:
        raise ValueError(
            f"{file}: 'kpt_shape' must be [keypoints, 2 or 3], but is {describe(shape)}."
        )
    found.keypoint_count = shape[0]
    if "flip_idx" in config:
        order = _integers(_texts(config, "flip_idx", file), "flip_idx", file)
        if [order[n] for n in order if n < len(order)] != list(range(shape[0])):
            raise ValueError(f"{file}: 'flip_idx' must pair up its {shape[0]} keypoints.")
        found.keypoint_pairs = [(n, other) for n, other in enumerate(order) if n < other]
    return shape[1]


def _places_in_config(
    config: dict[str, Any], file: Path, split: str | None
) -> tuple[Path, list[Path]]:
    """Returns the set's root, and the split's folders or lists of images."""
    splits = [key for key in config if key.lower() in SPLITS]
    if not splits:
        raise ValueError(f"{file} names no folder of images, under 'train', 'val' or 'test'.")
    # `path` is often a folder on the set's first machine, so the YAML file's folder is tried too.
    roots = [file.parent / _posix(p) for p in _texts({"path": ""} | config, "path", file)]
    roots += [file.parent, file.parent / roots[0].name]
    found = []
    for entry in map(_posix, _texts(config, chosen_split(split, splits, file), file)):
        # The path as written comes first. Roboflow writes "../train" for a folder beside the file.
        tried = [(r, local(r / name)) for r in roots for name in (entry, entry.removeprefix("../"))]
        if not (present := [(root, place) for root, place in tried if place.exists()]):
            raise FileNotFoundError(f"{file} names {entry!r}, but there is no {tried[0][1]}.")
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
    apart = local(Path(*parts))
    return beside if not apart.is_file() and beside.is_file() else apart


def _list_images(place: Path, root: Path, found: Annotations) -> None:
    def add(image: Path, folder: Path) -> None:
        name = image.relative_to(folder) if image.is_relative_to(folder) else image
        path, labels = str(image), _label_file(image)
        found.images.append(AnnotatedImage(path, name.as_posix(), labels, path))

    if place.is_file():  # a list of images
        found.files.append(place)
        for number, line in enumerate(read_text(place).splitlines(), start=1):
            tried = [folder / _posix(line.strip()) for folder in (place.parent, root)]
            if image := next((each for each in map(local, tried) if each.is_file()), None):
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


def _read_objects(found: Annotations, columns: int, max_bytes: int) -> Table:
    objects = TableBuilder(found.relative)
    for image, number, line in label_lines(found, max_bytes):
        if number == 1:
            seen = set()
        try:
            if (row := _numbers(line)) and row not in seen:  # a repeated row is the same object
                seen.add(row)
                objects.add(image, number, _label(row[0], found), **_shape(row[1:], columns, found))
        except ValueError as error:
            found.note(found.images[image].file, number, error)
    return objects.finish()


def _numbers(line: str) -> tuple[float, ...]:
    try:
        row = tuple(map(float, line.split()))
    except ValueError:
        row = (math.nan,)
    if not math.isfinite(sum(row)):
        raise ValueError("it must hold numbers with a decimal point and spaces between them.")
    return row


def _label(label: float, found: Annotations) -> int:
    classes = len(found.class_names or ()) or _MOST_CLASSES
    if not (label.is_integer() and 0 <= label < classes):
        raise ValueError(f"its class is {label:g}, but the classes are 0 to {classes - 1}.")
    return int(label)


def _shape(values: tuple[float, ...], columns: int, found: Annotations) -> dict[str, Any]:
    """Returns the polygon, or the box and keypoints, as arguments for `TableBuilder.add`."""
    is_polygon = not columns and len(values) >= 6 and len(values) % 2 == 0
    if not is_polygon and len(values) != 4 + found.keypoint_count * columns:
        rest = f" and {found.keypoint_count} keypoints" if columns else ", or a polygon's points"
        raise ValueError(
            f"it has {len(values)} numbers after the class, but needs a box's four{rest}."
            + " For poses, the YAML file needs 'kpt_shape'." * (not columns and len(values) > 5)
        )
    points = np.reshape(values[4:], (-1, columns)) if columns else None
    if points is not None and columns == 2:  # then an unmarked point lies at 0, 0 or at -1, -1
        points = np.column_stack([points, 2 * (points > 0).any(axis=1)])
    marked = [] if points is None else points[points[:, 2] > 0, :2].ravel().tolist()
    places = values if is_polygon else [*values[:4], *marked]
    if found.relative and not -_SLACK <= min(places) <= max(places) <= 1 + _SLACK:
        in_pixels = option("box_format", "'center_xywh'", as_typed="center_xywh")
        raise ValueError(
            "its coordinates must be fractions of the image, from 0 to 1, and so must its "
            f"keypoints. If all of them are pixels, pass {in_pixels}."
        )
    if is_polygon:
        return {"polygons": [values], "corners": values if len(values) == 8 else ()}
    return {"box": values[:4], "keypoints": () if points is None else points.ravel().tolist()}
