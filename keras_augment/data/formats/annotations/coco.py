"""Reads COCO's JSON annotations."""

import contextlib
import functools
import itertools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_augment.arguments import describe, one_of, option
from keras_augment.data.codecs.runs import Outline
from keras_augment.data.core.labels import Numbering, tidied
from keras_augment.data.core.problems import MAX_PIXELS, Problem
from keras_augment.data.files.paths import PathLike, absolute, as_paths, training_twin, words_of
from keras_augment.data.formats import layouts
from keras_augment.data.formats.annotations.annotations import (
    MAX_ANNOTATION_BYTES,
    AnnotatedImage,
    Annotations,
    Object,
    after_training,
    mirrored_pairs,
    read_annotation_text,
)
from keras_augment.data.formats.annotations.source import AnnotatedSource
from keras_augment.data.formats.folder.walking import subfolders
from keras_augment.targets.boxes import BOX_FORMATS

_RUN_LETTERS = re.compile(r"([0-o]*[0-O])?")
_PLAIN = frozenset((int, float, str))
_END_BYTES = 2**22  # at each end of a file, where its categories usually lie
_TRIED_NAMES = 20  # image names, looked for in each folder that might hold the images


class CocoSource(AnnotatedSource):
    """Reads the images of a COCO annotation file, with their boxes, masks and keypoints.

    Box labels run from 0 without gaps, and `category_ids` holds the file's own id for each. Each
    record also has an `iscrowd` flag for each box, and its image's id under `image_ids`.

    Args:
        annotations: The JSON file, or the set's folder.
        images: The folder of the images. By default it is looked for near the file.
        split: Which file to read, where the folder has several, such as "val".
        segmented: Whether to leave out the images in which an object has only a box.
        class_names: The order of the classes. Defaults to the order of their category ids, in the
            training split's file if that lies beside this one.
        box_format: The form of each `bbox`, named as for a pipeline. By default it is "xywh", and
            a file whose boxes seem to be fractions or corners is refused.
        channels: 1 to 4, to convert every image as Pillow would.
        on_error: "raise", or "skip" to leave out faulty objects and images, and report them.
        max_pixels: Larger images are refused.
        max_annotation_bytes: A larger annotation file is refused.
    """

    def __init__(
        self,
        annotations: PathLike,
        *,
        images: PathLike | None = None,
        split: str | None = None,
        segmented: bool = False,
        class_names: Sequence[str] | None = None,
        box_format: str | None = None,
        channels: int | None = None,
        on_error: str = "raise",
        max_pixels: int = MAX_PIXELS,
        max_annotation_bytes: int = MAX_ANNOTATION_BYTES,
    ) -> None:
        file = _file(Path(as_paths("annotations", annotations)[0]), split)
        folder = None if images is None else Path(as_paths("images", images)[0])
        location = absolute("annotations", file), folder and absolute("images", folder)
        box_format = one_of("box_format", box_format, (None, *BOX_FORMATS))
        read = functools.partial(_read, file, folder, box_format)
        limits = max_pixels, max_annotation_bytes
        super().__init__(read, location, segmented, class_names, channels, on_error, *limits)


def _file(given: Path, split: str | None) -> Path:
    if not given.exists():
        raise FileNotFoundError(f"There is no file {given}. Pass a COCO annotation file.")
    if given.is_file():
        if split and split not in str(given):
            raise ValueError(
                f"{given} is one file, so it has no splits. Leave {option('split')} out."
            )
        return given
    files = layouts.coco_files(given, split)
    if len(files) > 1:
        raise ValueError(
            f"{given} has several annotation files. Pass one of {list(map(str, files))}, or its "
            f"{option('split')}."
        )
    if not files:
        of_split = f" of the split {split!r}" if split else ""
        raise FileNotFoundError(f"{given} has no COCO file{of_split}.{layouts.hint(given)}")
    return files[0]


def _read(
    file: Path,
    folder: Path | None,
    box_format: str | None,
    class_names: list[str] | None,
    max_bytes: int,
) -> Annotations:
    if file.suffix.lower() != ".json" and (hint := layouts.hint(file)):
        raise ValueError(f"{file} is not a COCO file.{hint}")
    content = _content(file, max_bytes)
    parts = [content.get(key) or [] for key in ("images", "annotations", "categories")]
    if not (parts[0] and all(isinstance(part, list) for part in parts)):
        raise ValueError(
            f"{file} has no list of 'images', as COCO annotations do. A list of predictions "
            "cannot be read by itself."
        )
    found = Annotations(None, [file], flag_key="iscrowd", indexes_pixels=True)
    found.box_format, found.is_format_stated = box_format or "xywh", bool(box_format)
    labels = _read_classes(_names_by_id(parts[2], file), class_names, max_bytes, found)
    _read_keypoint_names(parts[2], found)
    images = _read_images(parts[0], folder, file, found)
    if parts[1] and not any(
        isinstance(entry, dict) and "category_id" in entry for entry in parts[1]
    ):
        raise ValueError(
            f"The annotations in {file} are not of objects. Pass the set's file of instances or of "
            "keypoints, not that of captions or panoptic segments."
        )
    for number, entry in enumerate(parts[1]):
        name = f"annotation {entry['id']}" if _has(entry, "id") else f"annotations[{number}]"
        try:
            image = _image_of(entry, images)
            if image is not None:
                image.objects.append(_object(entry, name, labels, found))
        except ValueError as error:
            found.note(file, name, error)
    points = (o.keypoints for image in found.images for o in image.objects)
    most = max((len(each) for each in points if each is not None), default=0)
    found.keypoint_count = max(found.keypoint_count, most)
    return found


def _content(file: Path, max_bytes: int) -> dict[str, Any]:
    try:
        content = json.loads(read_annotation_text(file, max_bytes), object_hook=_compacted)
    except json.JSONDecodeError as error:
        raise ValueError(f"{file} is not valid JSON ({error}). Export it again.") from None
    except RecursionError:
        raise ValueError(f"{file} is nested too deeply for COCO. Export it again.") from None
    return content if isinstance(content, dict) else {}


def _compacted(entry: dict[str, Any]) -> dict[str, Any]:
    """Packs polygons into arrays while the file is parsed. Lists take four times the room."""
    polygons = entry.get("segmentation")
    if isinstance(polygons, list):
        is_one = bool(polygons) and not isinstance(polygons[0], list)
        try:
            entry["segmentation"] = tuple(
                np.array(part, "float64") for part in ([polygons] if is_one else polygons)
            )
        except (TypeError, ValueError, OverflowError):
            entry["segmentation"] = "malformed"
    return entry


def _has(entry: Any, *keys: str) -> bool:
    """Returns whether `entry` is a dict with a number or a string under each of the keys."""
    return isinstance(entry, dict) and _PLAIN.issuperset(map(type, map(entry.get, keys)))


def _id(value: Any) -> Any:
    """Normalizes an id, which tools write as 7, 7.0 or "7"."""
    is_whole = re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?", str(value))
    return int(is_whole[1]) if is_whole else str(value)


def _names_by_id(categories: list[Any], file: Path) -> dict[int, str]:
    ids = [_id(entry["id"]) for entry in categories if _has(entry, "id", "name")]
    if len({each for each in ids if isinstance(each, int)}) != len(categories):
        raise ValueError(f"{file}: each category needs a 'name', and an integer 'id' of its own.")
    return dict(sorted(zip(ids, (tidied(str(e["name"])) for e in categories), strict=True)))


def _categories_in(file: Path, max_bytes: int) -> list[Any]:
    """Returns a file's categories. It is parsed whole only if they are not at one of its ends."""
    with file.open("rb") as stream:
        start = stream.read(_END_BYTES)
        stream.seek(max(file.stat().st_size - _END_BYTES, len(start)))
        ends = start, stream.read()
    for text in (end.decode(errors="replace") for end in ends):
        for key in itertools.islice(re.finditer(r'"categories"\s*:\s*(?=\[)', text), 1):
            with contextlib.suppress(json.JSONDecodeError, RecursionError):
                found = json.JSONDecoder().raw_decode(text, key.end())[0]
                names = [str(entry["name"]) for entry in found if _has(entry, "id", "name")]
                if 0 < len(names) == len(found) and "\N{REPLACEMENT CHARACTER}" not in str(names):
                    return found
    found = _content(file, max_bytes).get("categories")
    return found if isinstance(found, list) else []


def _read_classes(
    own: dict[int, str], class_names: list[str] | None, max_bytes: int, found: Annotations
) -> dict[Any, int | str]:
    """Returns the label of each category id, or its name where `class_names` lacks that."""
    trained: dict[int, str] = {}
    if not class_names and (twin := training_twin(found.files[0])) and layouts.is_coco(twin):
        trained = _names_by_id(_categories_in(twin, max_bytes), twin)
        found.files.append(twin)
    names = class_names or after_training(list(own.values()), list(trained.values()))
    # Two categories may share a name, as in Roboflow's files, so their ids tell them apart.
    places = {} if class_names else {pair: n for n, pair in enumerate((trained or own).items())}
    labels: dict[Any, int | str] = dict(own)
    ids = [-1 if id_ in own else id_ for id_ in trained] + [-1] * (len(names) - len(trained))
    number = Numbering(names)
    for id_, name in own.items():
        if name in names:
            label = places[id_, name] if (id_, name) in places else int(number([name])[0])
            labels[id_], ids[label] = label, id_
    found.class_names, found.category_ids = names or None, ids
    return labels


def _read_keypoint_names(entries: list[Any], found: Annotations) -> None:
    named = [e["keypoints"] for e in entries if e.get("keypoints")]
    named = [list(map(str, names)) for names in named if isinstance(names, list)]
    found.keypoint_count = max(map(len, named), default=0)
    if len(pairs := {tuple(mirrored_pairs(names)) for names in named}) == 1:
        found.keypoint_pairs = list(pairs.pop()) or None


def _read_images(
    entries: list[Any], folder: Path | None, file: Path, found: Annotations
) -> dict[Any, AnnotatedImage | None]:
    """Returns the image of each id, or None for one that was reported as missing."""
    folder, names = _located(file, folder, [_name_of(entry) for entry in entries])
    images: dict[Any, AnnotatedImage | None] = {}
    for number, (entry, name) in enumerate(zip(entries, names, strict=True)):
        if not _has(entry, "id"):
            found.missing_images.append(
                Problem(f"{file}, images[{number}]", None, "it has no 'id'.")
            )
            continue
        id_, path = _id(entry["id"]), folder / name
        if id_ in images:
            raise ValueError(f"{file}: two images have the id {id_}. Give each one of its own.")
        images[id_] = None
        if not os.path.isfile(path):
            cause = f"there is no image {path}." if name else "it has no 'file_name'."
            found.missing_images.append(Problem(f"{file}, image {id_}", None, cause))
            continue
        height, width = (_id(entry[key]) if _has(entry, key) else 0 for key in ("height", "width"))
        size = height, width
        stated = size if all(isinstance(side, int) and side > 0 for side in size) else None
        images[id_] = image = AnnotatedImage(
            path, name, file, f"{file}, image {id_} ({name})", stated, id=id_
        )
        found.images.append(image)
    return images


def _name_of(entry: Any) -> str:
    if _has(entry, "file_name"):
        return str(entry["file_name"]).replace("\\", "/")
    # LVIS gives only the address of each of COCO's images, whose last folder is its split.
    return "/".join(str(entry["coco_url"]).split("/")[-2:]) if _has(entry, "coco_url") else ""


def _image_folder(file: Path, given: Path | None, names: Sequence[str]) -> Path | None:
    """Returns the folder that holds the most of a sample of `names`. Likelier ones win ties."""
    here = file.parent
    above = here.parent if here.name and here.name != ".." else here / ".."
    if given:
        likely, others = [given, here / given, above / given], []
    else:
        # instances_val2017.json goes with val2017/, and val.json with images/val/.
        words = words_of(Path(file.name))[::-1]
        inner = [*words, *(f"images/{word}" for word in words), "images", ""]
        likely = [here / name for name in inner]
        likely += [above / name for name in inner if name or here.name.lower() == "annotations"]
        others = subfolders(here)
    tried = names[:: len(names) // _TRIED_NAMES + 1]
    hits = {f: sum(os.path.isfile(f / name) for name in tried) for f in [*likely, *others]}
    best = [folder for folder, count in hits.items() if count == max(hits.values()) > 0]
    if len(best) > 1 and best[0] not in likely:
        raise ValueError(
            f"The images of {file} could be in any of {list(map(str, best))}. Pass their folder "
            f"as {option('images')}."
        )
    return best[0] if best else None


def _located(file: Path, given: Path | None, names: list[str]) -> tuple[Path, list[str]]:
    """Returns the images' folder, and their names in it.

    Some tools write the paths of their own server, so the bare file names are tried too.
    """
    for tried in (names, [name.rpartition("/")[2] for name in names]):
        if folder := _image_folder(file, given, list(filter(None, tried))):
            return folder, tried
        if len(set(names)) > len({name.rpartition("/")[2] for name in names}):
            break  # without their folders, the names would not tell the images apart
    raise FileNotFoundError(
        f"The images of {file}, such as {names[0]!r}, are not in "
        f"{given or 'any folder near it'}. Pass their folder as {option('images')}."
    )


def _image_of(entry: Any, images: Mapping[Any, AnnotatedImage | None]) -> AnnotatedImage | None:
    if not _has(entry, "image_id", "category_id"):
        raise ValueError("it needs an 'image_id' and a 'category_id'.")
    id_ = entry["image_id"] if entry["image_id"] in images else _id(entry["image_id"])
    if id_ not in images:
        raise ValueError(f"its image_id, {id_}, is not among the file's images.")
    return images[id_]


def _object(
    entry: dict[str, Any], name: str, labels: Mapping[Any, int | str], found: Annotations
) -> Object:
    label = labels.get(entry["category_id"])
    label = labels.get(_id(entry["category_id"])) if label is None else label
    if label is None:
        raise ValueError(f"its category_id, {entry['category_id']}, is not among the categories.")
    if isinstance(label, str):
        raise ValueError(f"its class, {label!r}, is not among {option('class_names')}.")
    outline = _outline(given := entry.get("segmentation"))
    if not entry.get("bbox") and isinstance(outline, tuple):
        corners = np.concatenate(outline).reshape(-1, 2)
        box = [*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()]
    else:
        box = found.corners(*_numbers(entry.get("bbox"), "bbox", "four numbers", 4))
    keypoints = None
    if entry.get("keypoints"):
        form = "x, y and a visibility for each point"
        keypoints = np.array(_numbers(entry["keypoints"], "keypoints", form), "float32")
        if len(keypoints) % 3:
            raise ValueError(
                f"its 'keypoints' must hold {form}, but holds {len(keypoints)} numbers."
            )
        keypoints = keypoints.reshape(-1, 3)
    crowd = entry.get("iscrowd") not in (None, 0, "0")
    area = entry["area"] if type(entry.get("area")) in (int, float) else 0
    mask_size = given.get("size") if isinstance(given, dict) else None
    return Object(name, label, box, outline, keypoints, crowd, area, mask_size)


def _numbers(given: Any, key: str, form: str, count: int | None = None) -> list[float]:
    try:
        numbers = list(map(float, given if isinstance(given, list) else ()))
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if not numbers or count not in (None, len(numbers)) or not math.isfinite(sum(numbers)):
        raise ValueError(f"its {key!r} must hold {form}, but is {describe(given)}.")
    return numbers


def _outline(given: Any) -> Outline | None:
    if not given:
        return None
    if isinstance(given, tuple):
        if any(part.ndim != 1 or len(part) % 2 for part in given):
            raise ValueError("a polygon of its 'segmentation' is not a list of x and y in turn.")
        # Fewer than three points cover nothing, and pycocotools would take two for a box.
        return tuple(part for part in given if len(part) >= 6) or None
    counts = given.get("counts") if isinstance(given, dict) else None
    is_plain = isinstance(counts, list) and all(type(n) is int and n >= 0 for n in counts)
    if not (is_plain or (isinstance(counts, str) and _RUN_LETTERS.fullmatch(counts))):
        raise ValueError("its 'segmentation' is neither polygons nor run lengths.")
    return counts.encode() if isinstance(counts, str) else counts
