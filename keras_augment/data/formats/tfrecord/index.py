"""Counts and locates the records in a set of TFRecord files."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_augment.data.core.index import (
    FILE,
    UNKNOWN,
    Container,
    Counting,
    Item,
    Segment,
    Sizes,
    StreamedIndex,
    total,
)
from keras_augment.data.core.problems import Problem, report
from keras_augment.data.files.paths import is_zipped
from keras_augment.data.files.scratch import scratch_folder
from keras_augment.data.formats import renumbering
from keras_augment.data.formats.tfrecord import framing, sorting, unread
from keras_augment.data.formats.tfrecord import schema as keys
from keras_augment.data.formats.tfrecord.catalog import Catalog
from keras_augment.data.formats.tfrecord.classes import Classes
from keras_augment.data.formats.tfrecord.evidence import Evidence
from keras_augment.targets.boxes import BOX_LABELS
from keras_augment.targets.objects import INSTANCE_MASKS


class TFRecordIndex(StreamedIndex):
    """Counts and locates TFRecords, and holds the schema and class names of their set."""

    def __init__(
        self,
        catalog: Catalog,
        known: Evidence,
        schema: keys.Schema,
        classes: Classes,
        sizes: Sizes,
        num_records: int | None,
        on_error: str,
    ) -> None:
        sample, class_names = known.sample, known.given.class_names
        self.catalog, self.sample, self.schema = catalog, sample, schema
        self._described, self.read_at = known.described, framing.read_at
        masks = [INSTANCE_MASKS] if schema.has_instance_masks else []
        self.per_object = frozenset(schema.per_object + masks)
        if catalog.manifest:
            self.keypoint_pairs = catalog.manifest.keypoint_pairs
            ids, table = catalog.manifest.category_ids, schema.table_for(BOX_LABELS)
            self.category_ids = ids and renumbering.category_ids(ids, table, len(class_names or ()))
        self.lacks_masks, self.ignored_class = schema.lacks_masks, schema.ignored_class
        self.needs_python = any(map(is_zipped, catalog.files))
        self.files, self.sizes, self.record_bytes = catalog.files, sizes, sample.mean_bytes
        self.max_boxes = catalog.manifest.max_boxes if catalog.manifest else None
        self.labelled = schema.label is None or set(sample.firsts(schema.label.key)) != {-1}
        self._given_names = class_names or (None if schema.label else schema.box_label_names)
        self._own_names = functools.cache(classes.own_names)
        self._num_records, self._skips = num_records, on_error == "skip"
        self._trusted_count = None if self._skips or catalog.stated_counts else num_records

    def class_names(self) -> list[str] | None:
        return self._given_names or self._own_names()

    def unread_features(self, data: bytes) -> dict[str, np.ndarray]:
        return unread.features_of(data, self.schema, self._described)

    def items_in(self, file: int, first: int = 0) -> Iterator[Item | None]:
        for found in framing.read(self.files[file], self.catalog.max_record_bytes):
            yield None if isinstance(found, Problem) else (file * FILE + found.index, found.data)

    def count(self) -> int:
        return self._trusted_count or total(self._readable)

    def segments(self, counting: Counting) -> list[Segment]:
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
        return label is not None and sorting.seems_sorted(self.catalog, self.sample, label.key)

    def offsets(self, ids: np.ndarray, *, however_slow: bool = False) -> np.ndarray | None:
        return None if self.needs_python else sorting.offsets(self.catalog, ids)

    def lost(self) -> int:
        # The catalog has to read all the files for its answer.
        return self.catalog.lost() if self._skips else 0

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
