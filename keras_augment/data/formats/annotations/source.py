"""Turns the parsed annotations of any format into a source."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_augment import arguments
from keras_augment.data.codecs.headers import Limits
from keras_augment.data.codecs.instances import class_dtype_for, ignored_in, with_masks
from keras_augment.data.codecs.mask_classes import IGNORED_CLASS
from keras_augment.data.core.fields import Format
from keras_augment.data.core.problems import Problem, report
from keras_augment.data.core.reader import Identity, Reader
from keras_augment.data.formats.annotations.annotations import Annotations
from keras_augment.data.formats.annotations.objects import Objects
from keras_augment.data.formats.annotations.table import LEFT_OUT, Table
from keras_augment.data.formats.folder import opening
from keras_augment.data.formats.folder.fields import fields_of, pixel_format
from keras_augment.data.formats.folder.index import FolderIndex
from keras_augment.data.formats.folder.listing import Listing
from keras_augment.data.source import Source


class AnnotatedSource(Source):
    """The base of the six sources that read image files with annotated objects.

    Images without objects are kept. Each is turned upright by its EXIF tag, unless the size in its
    annotation shows that it was labelled without that turn.

    Class numbers:
        Box labels run from 0 without gaps, and index `class_names`. Every split gets the numbers of
        the training split beside it, such as "train.json" beside "val.json". Classes which that
        lacks follow. If `class_names` has the set's names in another order, the labels follow their
        names.

    Masks:
        In "segmentation_masks", 0 is the background, and an object's pixels hold its label plus 1.
        Where objects overlap, the later one wins. If an object has only a box, the background in
        that box is 255, which a loss should ignore, or -1 in a set of 255 or more classes. A
        dataset that asks for "instance_masks" then raises an error, and `records()` shows an empty
        one. `segmented=True` leaves out such images.

        Masks are held as polygons or run lengths until their batch is finished. Instance masks then
        take slots x H x W bytes for each image, which for COCO is far more than the images take.

    Faults:
        These raise an error that names the file and the entry: a missing image, an empty XML file,
        an unknown class, a malformed line, a box that has no area or lies outside its image, a DOTA
        box whose sides cross, YOLO keypoints in pixels, a polygon with a perimeter above 2,000,000
        pixels, and an annotated size that is not the image's. With `on_error="skip"` they are
        warnings, and a faulty object is left out of its image. `verify()` lists them all. A box
        that lies only partly outside its image is kept as it is, until a layer moves it.

        YAML is read as plain text, lists and dicts, and XML entities are refused, so neither kind
        of file can run code.

    Boxes in another form than the format's:
        Some converters write those, so a set is refused in these cases. For COCO and YOLO,
        `box_format` says how the boxes are written, and switches the check off.

        - In COCO, VOC or DOTA, most boxes lie within the first pixel, as fractions do.
        - In COCO or YOLO, more boxes speak for two corners than against. A box speaks for them if
          only corners fit its polygon or its area, or if it sticks out by over a tenth of the
          image. It speaks against them if its numbers cannot be corners, or if it fits its polygon.
        - In COCO, most boxes fit their polygons only if they start at their centres.
    """

    def __init__(
        self,
        read: Callable[[list[str] | None, int], tuple[Annotations, Table]],
        location: Any,
        segmented: bool,
        class_names: Sequence[str] | None,
        channels: int | None,
        on_error: str,
        max_pixels: int,
        max_annotation_bytes: int,
    ) -> None:
        """`read` parses the format's files, given the checked class names and the size limit.

        `location` is what the user pointed at, which tells one source's disk cache from another's.
        """
        names = arguments.names("class_names", class_names)
        max_bytes = arguments.integer("max_annotation_bytes", max_annotation_bytes, 1)
        limits = opening.checked_limits(channels, None, max_pixels)
        self.on_error = arguments.one_of("on_error", on_error, ("raise", "skip"))
        segmented = arguments.flag("segmented", segmented)
        with _without_collections():
            found, table = read(names, max_bytes)
            if on_error == "raise":  # before every image is opened
                report(found.missing_images + found.problems, on_error)
            if segmented:
                _leave_out_box_only(found, table)
            index = _AnnotatedIndex(found, table, limits)
        opening.report_problems(index, on_error)
        wanted = pixel_format(index.entries, limits)
        fields = fields_of(index, wanted, limits) | index.objects.fields
        fields = with_masks(
            fields, class_dtype_for(len(found.class_names or ())), index.lacks_masks
        )
        beside = {p for i in found.images for p in (i.file, i.class_mask, i.object_mask) if p}
        classes = found.class_names, found.mask_classes
        identity = Identity(
            location=(type(self).__name__, location, segmented),
            settings=(wanted, classes, found.box_format, on_error, index.lost()),
            further_files=sorted(str(path) for path in {*beside, *found.files} if path.exists()),
        )
        self._reader = Reader(index, Format(fields), identity)


def _leave_out_box_only(found: Annotations, table: Table) -> None:
    """Leaves out the images in which an object lacks a mask, if any object has one."""
    has_mask = table.has_mask
    if has_mask[table.images != LEFT_OUT].any():
        kept = np.setdiff1d(np.arange(len(found.images)), table.images[~has_mask])
        found.keep_images(kept.tolist(), table)
    if not found.images and not found.missing_images:
        raise ValueError(
            f"Every image has an object with only a box. Leave {arguments.option('segmented')} out."
        )


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Pauses garbage collection, whose scans of the new objects would take a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _AnnotatedIndex(FolderIndex):
    """Lists the readable images with their objects. An image stays if an object is faulty."""

    def __init__(self, found: Annotations, table: Table, limits: Limits) -> None:
        masks = [image.class_mask for image in found.images]
        listing = Listing(
            [image.path for image in found.images],
            [image.name for image in found.images],
            class_names=found.class_names,
            masks=masks if any(masks) else None,
            mask_classes=found.mask_classes,
            problems=found.missing_images,
            may_lack_masks=True,
            sizes=[image.size for image in found.images],
            places=[image.place for image in found.images],
        )
        super().__init__(listing, limits)
        found.keep_images(self.listed_rows, table)
        self.objects, self._faulty_objects = Objects(found, table, self.sizes.seen), found.problems
        self.max_boxes = int(self.objects.counts.max(initial=1))
        self.per_object, self.keypoint_pairs = self.objects.per_object, found.keypoint_pairs
        self.category_ids, self.lacks_masks = found.category_ids, self.objects.lacks_masks
        if any(masks):
            self.ignored_class = IGNORED_CLASS
        elif self.lacks_masks:
            self.ignored_class = ignored_in(class_dtype_for(len(found.class_names or ())))

    def problems(self) -> list[Problem]:
        return super().problems() + self._faulty_objects

    def lost(self) -> int:
        return len(super().problems())
