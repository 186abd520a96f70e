"""Counts and locates the records in a set of TFRecord files."""

import contextlib
import functools
from dataclasses import replace
from pathlib import Path

from keras_augment.data import side_files
from keras_augment.data.index import (
    UNKNOWN,
    Container,
    Counting,
    Segment,
    Sizes,
    StreamedIndex,
    total,
)
from keras_augment.data.labels import warn_if_moved
from keras_augment.data.order import default_buffer
from keras_augment.data.problems import Problem, report
from keras_augment.data.scratch import scratch_folder
from keras_augment.data.tfrecord import framing, tfds
from keras_augment.data.tfrecord import schema as keys
from keras_augment.data.tfrecord.catalog import Catalog
from keras_augment.data.tfrecord.evidence import Evidence
from keras_augment.data.tfrecord.sample import Example
from keras_augment.data.tfrecord.sorting import seems_sorted
from keras_augment.engine.points import INSTANCE_MASKS

_NAME_KEYS = {
    keys.LABEL: keys.CLASS_TEXT,
    "class": "label",
    keys.BOX_LABEL: "image/object/class/text",
}


class TFRecordIndex(StreamedIndex):
    """Counts and locates TFRecords, and holds the schema and class names of their set."""

    def __init__(
        self,
        catalog: Catalog,
        known: Evidence,
        schema: keys.Schema,
        sizes: Sizes,
        num_records: int | None,
        on_error: str,
    ) -> None:
        sample, class_names = known.sample, known.given.class_names
        self.catalog, self.sample, self.schema = catalog, sample, schema
        self._described = known.described
        masks = [INSTANCE_MASKS] if schema.has_instance_masks else []
        self.per_object = frozenset(schema.per_object + masks)
        if catalog.manifest:
            self.keypoint_pairs = catalog.manifest.keypoint_pairs
            self.category_ids = catalog.manifest.category_ids
            self.ignored_class = catalog.manifest.ignored_class
        self.files, self.sizes, self.record_bytes = catalog.files, sizes, sample.mean_bytes
        self.max_boxes = catalog.manifest.max_boxes if catalog.manifest else None
        self.labelled = schema.label is None or set(sample.firsts(schema.label.key)) != {-1}
        stated = catalog.class_names and catalog.class_names[schema.label_offset :]
        self._given_names = class_names or stated
        if class_names and not (schema.label_names or schema.box_label_names):
            with contextlib.suppress(ValueError):  # given names are the way past a faulty side file
                warn_if_moved(class_names, stated or self._names_beside() or ())
        self._num_records, self._skips = num_records, on_error == "skip"
        self._trusted_count = None if self._skips or catalog.stated_counts else num_records

    def class_names(self) -> list[str] | None:
        return self._found_names if self._given_names is None else self._given_names

    @property
    def _class_key(self) -> str:
        schema = self.schema
        return schema.label.key if schema.label else schema.box_label_key or schema.mask_key or ""

    def _names_beside(self) -> list[str] | None:
        folder = self.catalog.folder
        declared = tfds.class_names(folder, self._described, self._class_key)
        return declared or side_files.class_names(folder, self.schema.label_offset)

    @functools.cached_property
    def _found_names(self) -> list[str] | None:
        """The class names in a side file, or else in the text beside each record's label."""
        key, names = self._class_key, self._names_beside()
        text_key = self.sample.first_of([_NAME_KEYS.get(key, "")], "string")
        if names or not text_key:
            return names
        found: dict[int, str] = {}
        for example in filter(None, map(Example.parse, self.catalog.payloads())):
            pairs = zip(example.values.get(key, []), example.values.get(text_key, []), strict=False)
            found |= {label: text.decode(errors="replace") for label, text in pairs if text}
        return side_files.listed(found, self.schema.label_offset)

    def unread_keys(self) -> list[str]:
        """Returns the sample's features that go unread, less those that describe the image."""
        schema = self.schema
        features = filter(None, [schema.label, schema.name, *schema.features.values()])
        read: set[object] = {
            schema.image_key,
            schema.mask_key,
            schema.box_label_key,
            schema.shape_key,
        }
        read |= {
            *schema.band_keys,
            *schema.box_keys,
            *schema.stored_shape,
            *(f.key for f in features),
        }
        read |= {*keys.DESCRIPTIONS, *_NAME_KEYS.values()}
        return sorted(k for k in self.sample.kinds if k.removesuffix(keys.SHAPE_SUFFIX) not in read)

    def count(self) -> int:
        return self._trusted_count or total(self._readable)

    def segments(self, counting: Counting) -> list[Segment]:
        if counting == "sound":
            return self.catalog.checked[0]
        if (counting == "stated" and self._trusted_count) or (
            counting == "none" and not self._skips
        ):
            return [Segment(file, 0, UNKNOWN) for file in range(len(self.files))]
        return self._readable

    @functools.cached_property
    def _readable(self) -> list[Segment]:
        if self._skips:
            report(self.problems(), "skip")
            return self.catalog.checked[0]
        counts = self.catalog.stated_counts
        if counts is not None:
            segments = [
                Segment(file, 0, count, ends_file=True) for file, count in enumerate(counts)
            ]
        else:
            segments, problems = self.catalog.counted
            report(problems, "raise")
            segments = [replace(segment, ends_file=True) for segment in segments]
        if self._num_records not in (None, total(segments)):
            raise ValueError(
                f"num_records={self._num_records}, but the files hold {total(segments)}. "
                "Correct it, or leave it out."
            )
        return segments

    def problems(self) -> list[Problem]:
        return self.catalog.missing_shards() + self.catalog.checked[1]

    def seems_sorted(self) -> bool:
        label = self.schema.label
        if label is None or label.shape or self.count() <= default_buffer(self.record_bytes):
            return False
        return seems_sorted(self.catalog, self.sample, label.key)

    def lost(self) -> int:
        return self.catalog.lost()

    def damage_in(self, file: int) -> Problem:
        problems = self.catalog.scan_file(file, with_data=True)[1]
        return problems[0] if problems else super().damage_in(file)

    def miscount(self) -> ValueError:
        segments, problems = self.catalog.counted
        if total(segments) == self.count():  # the headers are in order, so some data is not
            problems = self.problems()
        report(problems, "raise")
        found = "more" if total(segments) > self.count() else total(segments)
        return ValueError(
            f"The files should hold {self.count()} records, but hold {found}. Check `num_records`."
        )

    def container(self, segment: Segment) -> Container:
        """Returns the segment's file, or a copy if it follows damage, where TensorFlow stops."""
        path, length = self.files[segment.file], segment.skip + segment.count
        if not segment.offset:
            return Container(path, self.catalog.compressions[segment.file])
        copy = self._scratch / f"{segment.file}-{segment.offset}-{length}"
        if not copy.exists():
            framing.copy_records(path, segment.offset, length, copy)
        return Container(str(copy))

    @functools.cached_property
    def _scratch(self) -> Path:
        return scratch_folder(self)
