"""Finds the names of a set's classes, and works out how its stored labels become their numbers."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from keras_augment.data.codecs.features import DROPPED, NAN_LABEL, unnamed
from keras_augment.data.codecs.instances import class_dtype_for
from keras_augment.data.core import labels
from keras_augment.data.core.problems import Problem, report
from keras_augment.data.formats import renumbering, side_files
from keras_augment.data.formats.tfrecord import discovery, tfds
from keras_augment.data.formats.tfrecord import schema as keys
from keras_augment.data.formats.tfrecord.catalog import Catalog
from keras_augment.data.formats.tfrecord.evidence import Evidence
from keras_augment.data.formats.tfrecord.sample import Example
from keras_augment.data.formats.tfrecord.schema import Schema
from keras_augment.targets.boxes import BOX_LABELS

# Where the usual writers put a class's name beside its label.
_TEXT_KEYS = {keys.LABEL: keys.CLASS_TEXT, "class": "label", keys.BOX_LABEL: keys.BOX_TEXT}
_Placed = tuple[tuple[str, int], Example]  # with its file, and its number there


class Classes:
    """Knows where the names of one set's classes are, and checks its labels against them."""

    def __init__(self, catalog: Catalog, known: Evidence, schema: Schema) -> None:
        self._catalog, self._known, self._schema = catalog, known, schema
        stored = schema.label.key if schema.label else None, schema.box_label_key, schema.mask_key
        self._keys = {t: key for t, key in zip(renumbering.TARGETS, stored, strict=True) if key}
        self._target, self._key = next(iter(self._keys.items()), ("", ""))  # which the names are of
        self._sample = list(zip(known.sample.places, known.sample.examples, strict=True))
        self._stated = (catalog.class_names or [])[schema.label_offset :]

    def own_names(self) -> list[str] | None:
        """Returns the names that the data gives its labels. This may read all the records."""
        return self._stated or self._beside() or self._in_text(self._catalog.examples())

    def numbered(self, on_error: str) -> Schema:
        """Returns the schema with the class numbers in it, once the sample's labels fit them."""
        schema, given = replace(self._schema, renumbering={}), self._known.given
        if on_error == "raise":
            report(self._nans(), on_error)
        beside = None
        with contextlib.suppress(ValueError):  # a faulty side file shows when its names are wanted
            beside = None if self._stated else self._beside()
        if self._known.sample.kinds.get(schema.box_label_key or "") == "string":
            names = given.class_names or self._names_of_boxes(beside)
            schema = replace(schema, box_label_names=names)
        if schema.label_names if schema.label else schema.box_label_names:
            return schema
        if given.class_names:
            own = self._stated or beside or self._in_enough_text(given.class_names)
            schema = self._matched(schema, given.class_names, own or [])
        elif beside and not given.label_key:  # a list beside the files may be for another feature
            schema = replace(schema, class_count=len(beside))
        self._check(schema)
        return schema

    def _beside(self) -> list[str] | None:
        folder = self._catalog.folder
        declared = tfds.class_names(folder, self._known.described, self._key)
        return declared or side_files.class_names(folder, self._schema.label_offset)

    def _in_text(self, examples: Iterable[_Placed]) -> list[str] | None:
        """Returns the names that these records hold beside their labels."""
        found: dict[int, str] = {}
        text_key = self._known.sample.first_of([_TEXT_KEYS.get(self._key, "")], "string")
        for _, example in examples if text_key else ():
            numbers, texts = (example.values.get(key or "", []) for key in (self._key, text_key))
            pairs = zip(numbers, texts, strict=False)
            found |= {label: text.decode(errors="replace") for label, text in pairs if text}
        return side_files.listed(found, self._schema.label_offset)

    def _in_enough_text(self, given: list[str]) -> list[str] | None:
        """Like `_in_text`, but the sample is enough if it has all the given names, or none."""
        sampled = self._in_text(self._sample)
        wanted = set(renumbering.folded(given)) - {"background"}
        seen = wanted.intersection(renumbering.folded(sampled or []))
        return self._in_text(self._catalog.examples()) if seen and seen != wanted else sampled

    def _names_of_boxes(self, beside: list[str] | None) -> list[str]:
        """Numbers box labels that are text: by a side file, or else over all the splits."""
        key = self._schema.box_label_key or ""

        def texts(examples: Iterable[_Placed]) -> set[str]:
            held = (e.values[key] for _, e in examples if e.kinds.get(key) == "string")
            return {text.decode(errors="replace") for values in held for text in values}

        if beside and texts(self._sample) <= set(beside):
            return beside
        files = discovery.with_other_splits(self._catalog.files)
        return labels.in_order(texts(self._catalog.examples(files)))

    def _matched(self, schema: Schema, given: list[str], own: list[str]) -> Schema:
        schema = replace(schema, class_count=len(given))
        if not (table := renumbering.table_for(given, own, schema.label_offset)):
            return schema
        folder, described = self._catalog.folder, self._known.described
        targets = [
            target
            for target, key in self._keys.items()
            # TFDS names the classes of each feature by themselves.
            if key == self._key or not described or tfds.class_names(folder, described, key) == own
            if not (target == BOX_LABELS and schema.box_label_names)
        ]
        dtype = "int32" if class_dtype_for(len(given)) == "int32" else schema.mask_dtype
        tables = renumbering.tables_for(table, own, targets)
        return replace(schema, renumbering=tables, mask_dtype=dtype)

    def _nans(self) -> list[Problem]:
        if not (self._schema.label and self._schema.label.kind == "float32"):
            return []
        floats = (each for each in self._sample if each[1].kinds.get(self._key) == "float32")
        return [
            Problem(*place, NAN_LABEL)
            for place, example in floats
            if not all(map(math.isfinite, example.values[self._key]))
        ]

    def _check(self, schema: Schema) -> None:
        """Raises if a label has no name. The records that are not looked at raise when read."""
        if schema.label and (schema.label.kind, schema.label.shape) == ("float32", []):
            names = None if schema.renumbering else self._known.given.class_names
            labels.check_named(
                np.subtract(self._known.sample.firsts(self._key), schema.label_offset), names
            )
        if self._key == schema.mask_key or not schema.has_named_classes(self._target):
            return
        table = schema.table_for(self._target) or range(schema.class_count or 0)

        def seen(examples: Iterable[_Placed]) -> dict[int, tuple[str, int]]:
            held = (
                (p, e.values[self._key]) for p, e in examples if e.kinds.get(self._key) == "int64"
            )
            return {label: place for place, values in held for label in values}

        found = seen(self._sample)
        # Labels that count from 1 and are sorted have their largest at the very end.
        is_suspect = self._known.given.class_names and schema.label_offset not in found
        if is_suspect and self._catalog.is_small:
            found = seen(self._catalog.examples())
        for stored, place in found.items():
            label = stored - schema.label_offset
            if label >= len(table) or (label >= 0 and table[label] == DROPPED):
                raise ValueError(str(Problem(*place, unnamed(stored))))
