"""Reads Pascal VOC's annotations: an XML file for each image, and perhaps two masks."""

import functools
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from keras_augment import arguments
from keras_augment.arguments import option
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
from keras_augment.data.images.mask_classes import IGNORED_CLASS, MaskClasses
from keras_augment.data.labels import alphabetical, tidied
from keras_augment.data.paths import (
    IMAGE_SUFFIX,
    SPLITS,
    PathLike,
    absolute,
    as_paths,
    as_written,
    chosen_split,
)
from keras_augment.data.problems import MAX_PIXELS, Problem
from keras_augment.data.side_files import Color
from keras_augment.data.text import read_text

# In the order in which the challenge's masks number them, from 1.
CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_IGNORED_COLOR = (224, 224, 192)


class VocSource(AnnotatedSource):
    """Reads a Pascal VOC data set: boxes with their `difficult` flags, and any masks.

    Args:
        folder: The one that holds `Annotations` and `JPEGImages`, or XML files beside their images.
        images: The folder of the images, if it is another.
        split: The name of a list in `ImageSets`, or of a subfolder. By default all are read.
        segmented: Whether to read only the images that have masks, by the lists made for those.
        class_names: The order of the classes. Defaults to alphabetical, over all the splits.
        channels: 1 to 4, to convert every image as Pillow would.
        on_error: "raise", or "skip" to leave out faulty objects and images, and report them.
        max_pixels: Larger images are refused.
        max_annotation_bytes: A larger annotation file is refused.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        images: PathLike | None = None,
        split: str | None = None,
        segmented: bool = False,
        class_names: Sequence[str] | None = None,
        channels: int | None = None,
        on_error: str = "raise",
        max_pixels: int = MAX_PIXELS,
        max_annotation_bytes: int = MAX_ANNOTATION_BYTES,
    ) -> None:
        root = Path(as_paths("folder", folder)[0])
        pictures = None if images is None else Path(as_paths("images", images)[0])
        wanted = split, arguments.flag("segmented", segmented)
        location = absolute("folder", root), pictures and absolute("images", pictures), wanted
        read = functools.partial(_read, root, pictures, *wanted)
        super().__init__(
            read, location, class_names, channels, on_error, max_pixels, max_annotation_bytes
        )


def _read(
    given: Path,
    pictures: Path | None,
    split: str | None,
    segmented: bool,
    class_names: list[str] | None,
    max_bytes: int,
) -> Annotations:
    root, others = _root(given, split)
    found = Annotations(None, [], flag_key="difficult")
    files = _xml_files(root)
    chosen = list(files.values())
    if split and not others:
        chosen = _listed(root, split, segmented, files, found)
    if segmented:
        chosen = [file for file in chosen if _mask(root, "SegmentationClass", file)]
    if not chosen and not found.missing_images:
        lack = "mask in SegmentationClass" if segmented else "annotation"
        raise ValueError(f"No image of {root}{f', split {split!r},' * bool(split)} has any {lack}.")

    # All the splits must number their classes alike, so without names given all are read.
    every = [file for each in others or [root] for file in _xml_files(each).values()]
    parsed = {file: _parsed(file, max_bytes) for file in (chosen if class_names else every)}
    elements = [element for element in parsed.values() if not isinstance(element, str)]
    seen = {_class_of(each) for element in elements for each in element.findall("object")} - {""}
    stated = side_files.voc_classes(root)
    if not stated and seen <= set(CLASSES) and any(map(_is_of_the_challenge, elements)):
        stated = dict.fromkeys(CLASSES)
    found.class_names = class_names or list(stated) or alphabetical(list(seen)) or None
    found.files += [] if class_names else every
    found.mask_classes = _mask_classes(stated, found.class_names or [])

    labels = {name: number for number, name in enumerate(found.class_names or ())}
    finder = _ImageFinder(root, pictures, {file.stem for file in files.values()})
    for file in chosen:
        _read_image(file, parsed[file], root, finder, labels, found)
    if not found.images and not any(isinstance(each, str) for each in parsed.values()):
        raise FileNotFoundError(
            f"The images of {root} are not in {finder.folder}. Pass their folder as "
            f"{option('images')}."
        )
    if len(chosen) == len(files) and not found.missing_images:
        finder.warn_of_others({image.path for image in found.images})
    return found


def _root(given: Path, split: str | None) -> tuple[Path, list[Path]]:
    """The folder to read and, where each split has one of its own, all of those."""
    if not given.is_dir():
        raise FileNotFoundError(f"There is no folder {given}.{layouts.hint(given)}")
    if given.name.lower() == "annotations" and not any(images_in(given)):
        given = given.parent
    if layouts.voc_folder(given):
        beside = splits_in(given.parent) if given.name.lower() in SPLITS and not split else []
        others = [given.parent / name for name in beside if layouts.voc_folder(given.parent / name)]
        return given, others if given in others else []
    splits = [name for name in splits_in(given) if layouts.voc_folder(given / name)]
    if not splits:
        raise FileNotFoundError(f"{given} has no VOC annotations.{layouts.hint(given)}")
    return given / chosen_split(split or None, splits, given), [given / name for name in splits]


def _xml_files(root: Path) -> dict[str, Path]:
    """By their names in the lists of splits."""
    folder = layouts.voc_folder(root) or root
    files = sorted(file for file in folder.rglob("*.[xX][mM][lL]") if file.name[0] != ".")
    return {as_written(file.relative_to(folder).with_suffix("").as_posix()): file for file in files}


def _listed(
    root: Path, split: str, segmented: bool, files: dict[str, Path], found: Annotations
) -> list[Path]:
    folders = ["Segmentation", "Main", ""] if segmented else ["Main", "", "Segmentation"]
    lists = [root / "ImageSets" / folder / f"{split}.txt" for folder in folders]
    path = next(filter(Path.is_file, lists), None)
    if path is None:
        splits = sorted({p.stem for p in root.glob("ImageSets/**/*.txt") if "_" not in p.stem})
        way_out = f"Pass {option('split', '')} with one of {splits}" if splits else "Leave it out"
        raise ValueError(f"{root} has no list for the split {split!r}. {way_out}.")
    found.files.append(path)
    chosen = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        name = as_written(line.strip())
        head, _, flag = name.rpartition(" ")
        if name not in files and flag in ("-1", "0", "1"):  # one class's list, where -1 is without
            name = "" if flag == "-1" else head.strip()
        if name in files:
            chosen.append(files[name])
        elif name:
            cause = f"there is no annotation {name}.xml."
            found.missing_images.append(Problem(f"{path}, line {number}", None, cause))
    return chosen


def _parsed(file: Path, max_bytes: int) -> Element | str:
    """The file's content, or why it has none."""
    from defusedxml import DefusedXmlException, ElementTree

    try:
        element = ElementTree.fromstring(read_annotation_text(file, max_bytes).lstrip())
    except DefusedXmlException:
        return "it defines XML entities, which are not read. Save it without them."
    except ParseError as error:
        return f"it is not valid XML ({error})."
    except ValueError as error:
        return str(error).removeprefix(str(file)).lstrip(": ")
    if element.tag == "annotations":
        return "it is in CVAT's own format. Export the set as COCO or as Pascal VOC."
    return element if element.tag == "annotation" else "it holds no <annotation>."


def _text(element: Element, path: str) -> str:
    return as_written((element.findtext(path) or "").strip())


def _class_of(element: Element) -> str:
    return tidied(_text(element, "name"))


def _is_of_the_challenge(element: Element) -> bool:
    """A set of one's own cats and dogs should not get the challenge's other eighteen classes."""
    return "VOC20" in _text(element, "folder") + _text(element, "source/database")


def _mask_classes(stated: dict[str, Color | None], names: list[str]) -> MaskClasses | None:
    """Brings masks whose classes are stated to 1 more than the label. Other classes are ignored."""
    classes = [names.index(name) + 1 if name in names else IGNORED_CLASS for name in stated]
    if stated and all(stated.values()):
        return MaskClasses.of(
            {(0, 0, 0): 0, _IGNORED_COLOR: IGNORED_CLASS}
            | dict(zip(stated.values(), classes, strict=True))
        )
    if not stated or list(stated) == names:
        return None
    return MaskClasses.of({0: 0, IGNORED_CLASS: IGNORED_CLASS} | dict(enumerate(classes, start=1)))


def _mask(root: Path, kind: str, file: Path) -> Path | None:
    paths = (root / kind / folder / f"{file.stem}.png" for folder in (file.parent.name, ""))
    return next(filter(Path.is_file, paths), None)


class _ImageFinder:
    """Finds an XML file's image by the file's own name, since the name inside is often stale."""

    def __init__(self, root: Path, given: Path | None, annotated: set[str]) -> None:
        self._annotated = annotated
        usual = [root / name for name in ("JPEGImages", "images", "PNGImages")]
        self.folder = next(
            filter(Path.is_dir, [given, root / given] if given else usual), given or root
        )
        self._by_stem: dict[str, list[Path]] = {}
        for image in images_in(self.folder) if self.folder.is_dir() else ():
            self._by_stem.setdefault(as_written(image.stem), []).append(image)

    def find(self, file: Path, stated: str) -> Path:
        name = Path(stated.replace("\\", "/"))
        stem = name.stem if IMAGE_SUFFIX.fullmatch(name.suffix) else name.name
        by_stated = [] if stem in self._annotated else self._by_stem.get(stem, [])
        found = self._by_stem.get(as_written(file.stem)) or by_stated
        found = [path for path in found if path.parent.name == file.parent.name] or found
        found = [path for path in found if as_written(path.name) == name.name] or found
        if len(found) > 1:
            raise ValueError(f"its image could be any of {list(map(str, found))}.")
        if not found:
            raise ValueError(f"there is no image {file.stem!r} in {self.folder}.")
        return found[0]

    def warn_of_others(self, used: set[Path]) -> None:
        images = (path for paths in self._by_stem.values() for path in paths)
        if others := [p for p in images if p not in used and "Segmentation" not in p.parent.name]:
            warnings.warn(
                f"{len(others)} image(s), such as {others[0]}, have no XML file and are left out. "
                "To keep one as an image without objects, give it a file that holds <annotation/>.",
                stacklevel=2,
            )


def _read_image(
    file: Path,
    element: Element | str,
    root: Path,
    finder: _ImageFinder,
    labels: dict[str, int],
    found: Annotations,
) -> None:
    try:
        if isinstance(element, str):
            raise ValueError(element)
        path = finder.find(file, _text(element, "filename"))
        sides = [_text(element, f"size/{side}") or "0" for side in ("height", "width")]
        height, width = (round(_number(text, "size")) for text in sides)
    except ValueError as error:
        found.missing_images.append(Problem(str(file), None, str(error)))
        return
    name, size = path.relative_to(finder.folder).as_posix(), (height, width)
    image = AnnotatedImage(path, name, file, f"{file} ({name})", size if all(size) else None)
    image.class_mask = _mask(root, "SegmentationClass", file)
    image.object_mask = _mask(root, "SegmentationObject", file)
    for number, each in enumerate(element.findall("object"), start=1):
        try:
            outline = number if image.object_mask else None
            image.objects.append(_object(each, f"object {number}", outline, labels))
        except ValueError as error:
            found.note(file, f"object {number}", error)
    found.images.append(image)


def _object(element: Element, entry: str, outline: Any, labels: dict[str, int]) -> Object:
    name = _class_of(element)
    if name not in labels:
        known = f"the classes {list(labels)[:20]}"
        raise ValueError(
            f"its class, {name!r}, is not among {known}." if name else "it has no name."
        )
    box = [_number(_text(element, f"bndbox/{side}"), side) for side in _SIDES]
    is_difficult = _text(element, "difficult").lower() in ("1", "1.0", "true")
    return Object(entry, labels[name], box, outline, flag=is_difficult)


def _number(text: str, tag: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"its <{tag}> must be a number with a decimal point, but is {text!r}.")
    return number
