"""Reads COCO's JSON annotations."""

import contextlib
import functools
import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from keras_augment.arguments import one_of, option
from keras_augment.data.core.labels import Numbering, tidied
from keras_augment.data.core.problems import MAX_PIXELS, Problem
from keras_augment.data.files.paths import (
    PathLike,
    absolute,
    as_paths,
    given_path,
    is_file,
    local,
    training_twin,
    words_of,
)
from keras_augment.data.formats import layouts
from keras_augment.data.formats.annotations.annotations import (
    MAX_ANNOTATION_BYTES,
    AnnotatedImage,
    Annotations,
    after_training,
    mirrored_pairs,
    require_within,
)
from keras_augment.data.formats.annotations.coco_objects import Entries, Entry, Id, has
from keras_augment.data.formats.annotations.json_lists import ListReader, joined, read_members
from keras_augment.data.formats.annotations.source import AnnotatedSource
from keras_augment.data.formats.annotations.table import LEFT_OUT, Table
from keras_augment.data.formats.folder.walking import subfolders
from keras_augment.targets.boxes import BOX_FORMATS

_END_BYTES = 2**22  # at each end of a file, where its categories usually lie
_TRIED_NAMES = 20  # image names, looked for in each folder that might hold the images


class _Image(TypedDict, total=False):
    """Names the keys of an image's entry that are read. Dropping the others saves memory."""

    id: Any
    file_name: Any
    coco_url: Any
    height: Any
    width: Any


class CocoSource(AnnotatedSource):
    """Reads the images of a COCO annotation file, with their boxes, masks and keypoints.

    Box labels run from 0 without gaps, and `category_ids` holds the file's own id for each. Each
    record also has an `iscrowd` flag for each box, and its image's id under `image_ids`.

    Masks may be polygons or either kind of run lengths. Keypoints are indices of pixels in the
    file, so (3, 5) is read as (3.5, 5.5). Names such as "left_eye" give `keypoint_pairs`.

    Args:
        annotations: The JSON file, or the set's folder or zip.
        images: The folder of the images. By default they are looked for beside the file, in a
            folder beside it, and in the folder that is named like its split.
        split: Which file to read, where the folder has several, such as "val".
        segmented: Whether to leave out the images in which an object has only a box.
        class_names: The order of the classes. Defaults to the order of their category ids, in the
            training split's file if that lies beside this one.
        box_format: The form of each `bbox`, named as for a pipeline. By default it is "xywh", and a
            file whose boxes seem to be fractions or corners is refused.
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
        file = _file(given_path("annotations", annotations, split), split)
        folder = None if images is None else local(as_paths("images", images)[0])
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
) -> tuple[Annotations, Table]:
    if file.suffix.lower() != ".json" and (hint := layouts.hint(file)):
        raise ValueError(f"{file} is not a COCO file.{hint}")
    require_within(file, max_bytes)
    found = Annotations(None, [file], "annotation", flag_key="iscrowd", indexes_pixels=True)
    found.box_format, found.is_format_stated = box_format or "xywh", bool(box_format)
    readers = {
        "images": ListReader(_Image, joined),
        "annotations": ListReader(Entry, lambda batches: Entries(batches, found.relative)),
        "categories": ListReader(Any, joined),
    }
    content = read_members(file, readers)
    listed, categories = content.get("images"), content.get("categories") or []
    entries = content.get("annotations") or Entries(iter(()), found.relative)
    are_lists = isinstance(listed, list) and isinstance(categories, list)
    if not (listed and are_lists and isinstance(entries, Entries)):
        raise ValueError(
            f"{file} has no list of 'images', as COCO annotations do. A list of predictions "
            "cannot be read by itself."
        )
    labels = _read_classes(_names_by_id(categories, file), class_names, max_bytes, found)
    _read_keypoint_names(categories, found)
    images = _read_images(listed, folder, file, found)
    table = entries.table
    if len(table.images) and not entries.has_objects:
        raise ValueError(
            f"The annotations in {file} are not of objects. Pass the set's file of instances or of "
            "keypoints, not that of captions or panoptic segments."
        )
    _look_up_ids(entries, images, labels, found)
    most = table.keypoint_counts[table.images != LEFT_OUT].max(initial=0)
    found.keypoint_count = max(found.keypoint_count, int(most))
    return found, table


def _id(value: Any) -> Any:
    """Normalizes an id, which tools write as 7, 7.0 or "7"."""
    if type(value) is int and abs(value) < 10**18:  # as nearly all are
        return value
    is_whole = re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?", str(value))
    return int(is_whole[1]) if is_whole else str(value)


def _names_by_id(categories: list[Any], file: Path) -> dict[int, str]:
    ids = [_id(entry["id"]) for entry in categories if has(entry, "id", "name")]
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
                names = [str(entry["name"]) for entry in found if has(entry, "id", "name")]
                if 0 < len(names) == len(found) and "\N{REPLACEMENT CHARACTER}" not in str(names):
                    return found
    require_within(file, max_bytes)
    found = read_members(file, {"categories": ListReader(Any, joined)}).get("categories")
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
) -> dict[Any, int]:
    """Returns each id's place in `found.images`, or `LEFT_OUT` for one reported as missing."""
    folder, names = _located(file, folder, [_name_of(entry) for entry in entries])
    images: dict[Any, int] = {}
    prefix = "" if folder == Path() else str(folder)
    for number, (entry, name) in enumerate(zip(entries, names, strict=True)):
        if not has(entry, "id"):
            found.missing_images.append(
                Problem(f"{file}, images[{number}]", None, "it has no 'id'.")
            )
            continue
        id_, path = _id(entry["id"]), os.path.join(prefix, name)
        if id_ in images:
            raise ValueError(f"{file}: two images have the id {id_}. Give each one of its own.")
        images[id_] = LEFT_OUT
        if not is_file(path):
            cause = f"there is no image {folder / name}." if name else "it has no 'file_name'."
            found.missing_images.append(Problem(f"{file}, image {id_}", None, cause))
            continue
        size = _side(entry.get("height")), _side(entry.get("width"))
        stated = size if all(size) else None
        images[id_], place = len(found.images), f"{file}, image {id_} ({name})"
        found.images.append(AnnotatedImage(path, name, file, place, stated, id=id_))
    return images


def _side(given: Any) -> int:
    """Returns a stated height or width, or 0 if it is no positive whole number."""
    side = _id(given)
    return max(side, 0) if isinstance(side, int) else 0


def _name_of(entry: Any) -> str:
    if has(entry, "file_name"):
        return str(entry["file_name"]).replace("\\", "/")
    # LVIS gives only the address of each of COCO's images, whose last folder is its split.
    return "/".join(str(entry["coco_url"]).split("/")[-2:]) if has(entry, "coco_url") else ""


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
    hits = {f: sum(is_file(f / name) for name in tried) for f in [*likely, *others]}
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


def _look_up_ids(
    entries: Entries, images: Mapping[Any, int], labels: Mapping[Any, int | str], found: Annotations
) -> None:
    """Gives the table its real images and labels. Faulty entries are noted and left out."""

    def image_of(id_: Id) -> int | str:
        id_ = id_ if id_ in images else _id(id_)
        return images.get(id_, f"its image_id, {id_}, is not among the file's images.")

    def label_of(id_: Id) -> int | str:
        label = labels.get(id_, labels.get(_id(id_)))
        if isinstance(label, str):
            return f"its class, {label!r}, is not among {option('class_names')}."
        return f"its category_id, {id_}, is not among the categories." if label is None else label

    table = entries.table
    table.images, of_images = _looked_up(table.images, list(map(image_of, entries.image_ids)))
    table.labels, of_labels = _looked_up(table.labels, list(map(label_of, entries.category_ids)))
    faults = entries.faults | of_labels | of_images
    for row in sorted(faults):
        has_no_ids = table.labels[row] == LEFT_OUT and row not in of_labels
        # The objects of a missing image go with it, and need no word of their own.
        if table.images[row] != LEFT_OUT or row in of_images or has_no_ids:
            found.note(found.files[0], table.entries[row], faults[row])
        table.images[row] = LEFT_OUT


def _looked_up(places: np.ndarray, answers: list[int | str]) -> tuple[np.ndarray, dict[int, str]]:
    """Returns the answer at each place, and by row those answers that are text and so faults."""
    answers = [*answers, LEFT_OUT]  # for the place `LEFT_OUT`
    is_fault = np.array([isinstance(answer, str) for answer in answers])
    numbers = np.array([LEFT_OUT if isinstance(a, str) else a for a in answers], "int32")
    rows = np.flatnonzero(is_fault[places]).tolist()
    return numbers[places], {row: str(answers[places[row]]) for row in rows}
