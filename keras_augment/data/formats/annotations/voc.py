"""Reads Pascal VOC's annotations: an XML file for each image, and perhaps two masks."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from keras_augment import arguments
from keras_augment.arguments import option
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS, MaskClasses
from keras_augment.data.core.labels import in_order
from keras_augment.data.core.problems import MAX_PIXELS, Problem
from keras_augment.data.files.paths import (
    PathLike,
    absolute,
    given_path,
    training_twin,
)
from keras_augment.data.formats import layouts, side_files
from keras_augment.data.formats.annotations import voc_files, voc_xml
from keras_augment.data.formats.annotations.annotations import (
    MAX_ANNOTATION_BYTES,
    AnnotatedImage,
    Annotations,
    after_training,
)
from keras_augment.data.formats.annotations.source import AnnotatedSource
from keras_augment.data.formats.annotations.table import Table, TableBuilder
from keras_augment.data.formats.side_files import Color

# In the order in which the challenge's masks number them, from 1.
CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_IGNORED_COLOR = (224, 224, 192)


class VocSource(AnnotatedSource):
    """Reads a Pascal VOC data set: boxes with their `difficult` flags, and any masks.

    Boxes are taken as written, without subtracting 1, as torchvision does. One whose xmin equals
    its xmax is one pixel wide. Images without an XML file are left out, with a warning.

    Class masks come from `SegmentationClass`, and instance masks from `SegmentationObject`. In
    class masks, 255 marks the pixels to ignore, and fills the mask of an image that has none.

    Args:
        folder: The set's folder. It holds `Annotations` and `JPEGImages`, or else XML files beside
            their images.
        images: The folder of the images. By default it is looked for in the set's folder.
        split: The name of a list in `ImageSets`, or of a subfolder. By default all are read.
        segmented: Whether to read only the images that have masks. `split` is then looked for first
            in `ImageSets/Segmentation`.
        class_names: The order of the classes. Defaults to that of a "labels.txt", or of CVAT's
            "labelmap.txt" with its colours, or of the challenge for its own files. Class masks are
            then renumbered to match. Otherwise the default is alphabetical over all the splits, and
            the masks keep their values, since nothing says how they number the classes.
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
        root = given_path("folder", folder, split)
        pictures = None if images is None else given_path("images", images)
        wanted = split, arguments.flag("segmented", segmented)
        location = absolute("folder", root), pictures and absolute("images", pictures), wanted
        read = functools.partial(_read, root, pictures, *wanted)
        limits = max_pixels, max_annotation_bytes
        super().__init__(read, location, segmented, class_names, channels, on_error, *limits)


def _read(
    given: Path,
    pictures: Path | None,
    split: str | None,
    segmented: bool,
    class_names: list[str] | None,
    max_bytes: int,
) -> tuple[Annotations, Table]:
    root, others = voc_files.root_of(given, split)
    found = Annotations(None, [], "object", flag_key="difficult", includes_far_edges=True)
    files = voc_files.xml_files(root)
    chosen = list(files.values())
    if split and not others:
        chosen = voc_files.listed_in_split(root, split, segmented, files, found)
    if segmented:
        chosen = [file for file in chosen if voc_files.mask_of(root, "SegmentationClass", file)]
    if not chosen and not found.missing_images:
        lack = "mask in SegmentationClass" if segmented else "annotation"
        raise ValueError(f"No image of {root}{f', split {split!r},' * bool(split)} has any {lack}.")

    # All the splits must number their classes alike, so all are read unless names are given.
    parse = functools.cache(functools.partial(voc_xml.parse, max_bytes=max_bytes))
    needed = [] if class_names else [*files.values(), *_files_of(set(others) - {root})]
    stated, own = _classes(root, map(parse, needed or chosen))
    found.files += needed
    if not class_names and (twin := training_twin(root)) and layouts.voc_folder(twin):
        if len(others) < 2:  # or else the twin is among them
            found.files += (needed := _files_of([twin]))
        own = after_training(own, _classes(twin, map(parse, needed))[1])
    found.class_names = class_names or own or None
    found.mask_classes = _mask_classes(stated, found.class_names or [])

    labels = {name: number for number, name in enumerate(found.class_names or ())}
    finder = voc_files.ImageFinder(root, pictures, {file.stem for file in files.values()})
    objects = TableBuilder(found.relative)
    for file in chosen:
        _read_image(file, parse(file), root, finder, labels, found, objects)
    if not found.images and not any(isinstance(parse(file), str) for file in chosen):
        raise FileNotFoundError(
            f"The images of {root} are not in {finder.folder}. Pass their folder as "
            f"{option('images')}."
        )
    if len(chosen) == len(files) and not found.missing_images:
        finder.warn_of_others({Path(image.path) for image in found.images})
    return found, objects.finish()


def _files_of(folders: Iterable[Path]) -> list[Path]:
    return [file for folder in folders for file in voc_files.xml_files(folder).values()]


def _classes(
    root: Path, parsed: Iterable[Element | str]
) -> tuple[dict[str, Color | None], list[str]]:
    """Returns the classes as the masks number or colour them, if that is known, and their names."""
    elements = [element for element in parsed if not isinstance(element, str)]
    objects = (each for element in elements for each in element.findall("object"))
    seen = set(map(voc_xml.class_of, objects)) - {""}
    stated = side_files.voc_classes(root)
    if not stated and seen <= set(CLASSES) and any(map(voc_xml.is_of_the_challenge, elements)):
        stated = dict.fromkeys(CLASSES)
    return stated, list(stated) or in_order(seen)


def _mask_classes(stated: dict[str, Color | None], names: list[str]) -> MaskClasses | None:
    """Returns the table that maps a mask's pixels to their label plus 1, if one is needed.

    `stated` holds the classes as the masks number or colour them. Those that `names` lacks become
    the ignored class.
    """
    classes = [names.index(name) + 1 if name in names else IGNORED_CLASS for name in stated]
    if stated and all(stated.values()):
        return MaskClasses.of(
            {(0, 0, 0): 0, _IGNORED_COLOR: IGNORED_CLASS}
            | dict(zip(stated.values(), classes, strict=True))
        )
    if not stated or list(stated) == names:
        return None
    return MaskClasses.of({0: 0, IGNORED_CLASS: IGNORED_CLASS} | dict(enumerate(classes, start=1)))


def _read_image(
    file: Path,
    element: Element | str,
    root: Path,
    finder: voc_files.ImageFinder,
    labels: dict[str, int],
    found: Annotations,
    objects: TableBuilder,
) -> None:
    try:
        if isinstance(element, str):
            raise ValueError(element)
        path = finder.find(file, voc_xml.text_of(element, "filename"))
        size = voc_xml.size_of(element)
    except ValueError as error:
        found.missing_images.append(Problem(str(file), None, str(error)))
        return
    name = path.relative_to(finder.folder).as_posix()
    image = AnnotatedImage(str(path), name, file, f"{file} ({name})", size)
    image.class_mask = voc_files.mask_of(root, "SegmentationClass", file)
    image.object_mask = voc_files.mask_of(root, "SegmentationObject", file)
    for number, each in enumerate(element.findall("object"), start=1):
        try:
            label, box, is_difficult = voc_xml.object_of(each, labels)
        except ValueError as error:
            found.note(file, number, error)
            continue
        mask = number if image.object_mask else None
        objects.add(len(found.images), number, label, box, mask=mask, flag=is_difficult)
    found.images.append(image)
