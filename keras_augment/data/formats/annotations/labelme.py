"""Reads LabelMe's annotations: a JSON file for each image, with a list of shapes."""

import functools
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_augment.arguments import option
from keras_augment.data.codecs import headers
from keras_augment.data.core.index import Size
from keras_augment.data.core.labels import in_order
from keras_augment.data.core.problems import MAX_PIXELS, Problem
from keras_augment.data.files.paths import (
    PathLike,
    absolute,
    as_paths,
    given_images,
    given_path,
    located,
)
from keras_augment.data.formats import layouts
from keras_augment.data.formats.annotations import labelme_files, labelme_shapes
from keras_augment.data.formats.annotations.annotations import (
    MAX_ANNOTATION_BYTES,
    AnnotatedImage,
    Annotations,
    after_training,
)
from keras_augment.data.formats.annotations.labelme_files import Document
from keras_augment.data.formats.annotations.labelme_shapes import (
    BACKGROUND,
    IGNORE,
    ORIENTED,
    WITHOUT_AREA,
    Shape,
)
from keras_augment.data.formats.annotations.source import AnnotatedSource
from keras_augment.data.formats.annotations.table import Table, TableBuilder


class LabelMeSource(AnnotatedSource):
    """Reads the JSON files of LabelMe, AnyLabeling or X-AnyLabeling: boxes, and any masks.

    Shapes that share a label and a `group_id` are one object. Points and lines are left out, with
    a warning. Shapes labelled "__ignore__" are the last class, and have `iscrowd` set.

    A file's image is the one named like it, or else the one at its `imagePath`, or one of that name
    in a subfolder. It must exist as a file, since `imageData` is not read, and neither are `flags`.
    Other JSON files are passed over. Images without a file are left out, with a warning.

    Args:
        folder: The folder of the JSON files, searched with its subfolders.
        images: The folder of the images, if they lie neither there nor where the files say.
        split: The subfolder to read, where the folder holds splits such as "train" and "val".
        class_names: The order of the classes. If you pass a list without "__ignore__", those shapes
            are left out. Defaults to the order of `labels.txt`, and else to alphabetical. That file
            may lie in the folder, or beside it if it starts with "__ignore__". Class masks then
            have the numbers of `labelme2voc`, except that "__ignore__" has its own and not 255.
        channels: 1 to 4, to convert every image as Pillow would.
        on_error: "raise", or "skip" to leave out faulty objects and images, and report them.
        max_pixels: Larger images are refused.
        max_annotation_bytes: A larger annotation file is refused.

    Shapes:
        - A polygon, a circle or a mask gives a box and an instance mask. Polygons are filled as
          COCO's are, so an edge may differ from LabelMe's own by a pixel.
        - A rectangle gives a box, and a mask too if the set has any other shape with an area.
        - A "rotation" or an "oriented_rectangle" gives both, and "oriented_boxes" if all are such.
        - A shape labelled "_background_" is a hole in the objects that were drawn before it.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        images: PathLike | None = None,
        split: str | None = None,
        class_names: Sequence[str] | None = None,
        channels: int | None = None,
        on_error: str = "raise",
        max_pixels: int = MAX_PIXELS,
        max_annotation_bytes: int = MAX_ANNOTATION_BYTES,
    ) -> None:
        root = given_path("folder", absolute("folder", as_paths("folder", folder)), split)
        pictures = given_images(images)
        location = str(root), str(pictures), split
        read = functools.partial(_read, root, pictures, split, max_pixels)
        limits = max_pixels, max_annotation_bytes
        super().__init__(read, location, False, class_names, channels, on_error, *limits)


def _read(
    root: Path,
    pictures: Path | None,
    split: str | None,
    max_pixels: int,
    names: list[str] | None,
    max_bytes: int,
) -> tuple[Annotations, Table]:
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder {root}.{layouts.hint(root)}")
    split, files, of_training = labelme_files.files_of(root, split)
    finder = labelme_files.ImageFinder(root, pictures, split)
    documents = list(labelme_files.documents(files, set(finder.by_stem), max_bytes))
    if not documents:
        raise FileNotFoundError(f"{root} has no JSON files of LabelMe.{layouts.hint(root, split)}")
    own = _with_area(documents)
    trained = _with_area(list(labelme_files.documents(of_training, set(), max_bytes)))
    found = Annotations(names, of_training, "shape", is_format_stated=True)
    if not names:
        found.class_names = _class_names(root, split, own, trained, found) or None
    labels = {name: label for label, name in enumerate(found.class_names or ())}
    found.flag_key = "iscrowd" if IGNORE in labels else None
    # Rectangles are regions among other shapes, but by themselves they are a detector's boxes.
    has_masks = any(shape.kind != "rectangle" for shape in own + trained)
    groups = [labelme_shapes.grouped(_with_area([document])) for document in documents]
    found.is_oriented = bool(own) and all(
        len(parts) == 1 and parts[0].kind in ORIENTED for each in groups for parts in each
    )

    objects = TableBuilder(found.relative)
    for document, its_objects in zip(documents, groups, strict=True):
        try:
            image = _image_of(document, finder)
            is_painted = any(map(labelme_shapes.needs_painting, its_objects))
            size = _size_of(image, max_pixels) if is_painted else None
        except ValueError as error:
            found.missing_images.append(Problem(str(document.file), None, str(error)))
            continue
        for number, cause in document.faults.items():
            found.note(document.file, number, cause)
        for parts in its_objects:
            try:
                _add(parts, labels, size, has_masks, found, objects)
            except ValueError as error:
                found.note(document.file, parts[0].number, error)
        found.images.append(image)
    if not found.missing_images:
        finder.warn_of_others()
    _warn_of_points_and_lines(documents)
    return found, objects.finish()


def _with_area(documents: Sequence[Document]) -> list[Shape]:
    return [shape for each in documents for shape in each.shapes if shape.kind not in WITHOUT_AREA]


def _class_names(
    root: Path, split: str | None, own: list[Shape], trained: list[Shape], found: Annotations
) -> list[str]:
    """Puts "__ignore__" last, so that it changes the number of no real class."""

    def classes(shapes: list[Shape], listed: Sequence[str] = ()) -> list[str]:
        seen = {shape.label for shape in shapes}
        real = [name for name in listed or in_order(seen) if name not in (IGNORE, BACKGROUND)]
        return real + [IGNORE] * (IGNORE in seen)

    if listed := labelme_files.listed_classes(root, split):
        found.files.append(listed[0])
        return classes(own + trained, listed[1])
    return after_training(classes(own), classes(trained))


def _image_of(document: Document, finder: labelme_files.ImageFinder) -> AnnotatedImage:
    if document.damage:
        raise ValueError(document.damage)
    name = finder.name_of(path := finder.find(document))
    return AnnotatedImage(
        str(path), name, document.file, f"{document.file} ({name})", document.size
    )


def _size_of(image: AnnotatedImage, max_pixels: int) -> Size:
    """Returns the size at which masks are painted. A stated one is not trusted with memory."""
    size: Size = headers.probe(located(image.path), max_pixels).upright_size
    return image.size if image.size and image.size == size[::-1] else size


def _add(
    parts: list[Shape],
    labels: dict[str, int],
    size: Size | None,
    has_masks: bool,
    found: Annotations,
    objects: TableBuilder,
) -> None:
    """Adds the object that these shapes make up, as one of the image that comes next."""
    name = parts[0].label
    if name == IGNORE and name not in labels:
        return
    if name not in labels:
        raise ValueError(f"its class, {name!r}, is not in labels.txt or {option('class_names')}.")
    add = functools.partial(
        objects.add, len(found.images), parts[0].number, labels[name], flag=name == IGNORE
    )
    if size and labelme_shapes.needs_painting(parts):
        box, mask = labelme_shapes.painted(parts, size)
        add(box, mask=mask if has_masks else None)
        return
    polygons = [part.points.ravel().tolist() for part in parts]
    points = np.concatenate([part.points for part in parts])
    box = [*points.min(0), *points.max(0)]
    add(box, polygons if has_masks else (), corners=polygons[0] if found.is_oriented else ())


def _warn_of_points_and_lines(documents: Sequence[Document]) -> None:
    unread = [
        (d.file, shape) for d in documents for shape in d.shapes if shape.kind in WITHOUT_AREA
    ]
    if unread:
        file, shape = unread[0]
        warnings.warn(
            f"{len(unread)} point(s) or line(s), such as the {shape.kind} {shape.label!r} in "
            f"{file}, have no area and are left out. To train on keypoints, export them as COCO.",
            stacklevel=2,
        )
