"""Opens a set of TFRecord files: works out their layout from a sample, and tries it on that."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from keras_augment.arguments import option
from keras_augment.data.core.fields import Format, Record
from keras_augment.data.core.index import FILE, Size, Sizes
from keras_augment.data.core.problems import Damaged, Problem, report, report_total_loss, way_out
from keras_augment.data.core.reader import Identity, Reader
from keras_augment.data.formats import mask_values
from keras_augment.data.formats.tfrecord import schema as keys
from keras_augment.data.formats.tfrecord import tfds
from keras_augment.data.formats.tfrecord.catalog import Catalog
from keras_augment.data.formats.tfrecord.classes import Classes
from keras_augment.data.formats.tfrecord.evidence import Evidence, Overrides
from keras_augment.data.formats.tfrecord.fields import format_of
from keras_augment.data.formats.tfrecord.index import TFRecordIndex
from keras_augment.data.formats.tfrecord.inference import infer
from keras_augment.data.formats.tfrecord.sample import Sample
from keras_augment.targets.table import CLASS_MASKS

_DECODED_AT_START = 2  # records


def open_records(
    catalog: Catalog,
    given: Overrides,
    num_records: int | None,
    on_error: str,
    max_pixels: int,
    saved: keys.Schema | None,
) -> Reader:
    """Opens the files. The schema of a `saved` layer decides how the classes are numbered."""
    records, damage = catalog.sample()
    sample = Sample(records)
    if sample.problems and not sample.examples:
        raise ValueError(
            f"The records in {sample.problems[0].file} are sound, but are no tf.train.Examples. "
            "Parse them as their writer does, and pass the results to ka.write_tfrecords."
        )
    if not sample.examples:
        report_total_loss(damage + catalog.missing_shards() + catalog.changed_files())
    if on_error == "raise":
        report(damage + sample.problems, "raise")
        if missing := catalog.missing_shards(asked_only=True):
            by_name = "To read just the shards that are there, list them by name in `files`."
            raise Damaged(missing, f"{way_out()} {by_name}")
        report(catalog.changed_files(), "raise")
    if not sample.examples:
        names = ", ".join(catalog.files[:3])
        raise ValueError(f"There are no records in {names}: the files are empty.")

    known = Evidence(
        sample, given, catalog.manifest, tfds.features_in(catalog.folder), catalog.folder
    )
    schema = infer(known)
    classes = Classes(catalog, known, schema)
    schema = schema.as_settled_by(saved) if saved else classes.numbered(on_error)
    if schema.mask_key and not saved:
        schema = _with_mask_values(schema, known, records, max_pixels)
    format = format_of(schema, max_pixels)
    seen = [size for _, _, data in records if (size := _size_in(data, format))]
    sizes = _with_promises(seen, known, schema, on_error)
    index = TFRecordIndex(catalog, known, schema, classes, sizes, num_records, on_error)
    settings = schema, given.image_shape, on_error, max_pixels, catalog.max_record_bytes
    reader = Reader(index, format, Identity(catalog.location, settings))

    def problem(file: str, number: int, data: bytes) -> Problem | None:
        outcome = reader.attempt(catalog.files.index(file) * FILE + number, data, Record.arrays)
        return outcome if isinstance(outcome, Problem) else None

    # Under "skip" too, a mistaken argument shows now, as a sample with no readable record.
    if on_error == "raise" or all(problem(*record) for record in records):
        first = (problem(*record) for record in records[:_DECODED_AT_START])
        problems = list(filter(None, first))
        if on_error == "skip":
            report_total_loss(problems)
        report(problems, on_error)
    return reader


def _with_mask_values(
    schema: keys.Schema, known: Evidence, records: list[tuple[str, int, bytes]], max_pixels: int
) -> keys.Schema:
    """Adds what the sample's masks say of their values. An older manifest's keep their meaning."""
    table, manifest = known.given.mask_classes, known.manifest
    if not table and manifest and (not manifest.over_white or schema.ignored_class is not None):
        return schema
    as_stored = format_of(replace(schema, renumbering=None), max_pixels)

    def masks() -> Iterator[tuple[str, Any]]:
        for file, number, data in mask_values.spread(records):
            with contextlib.suppress(ValueError):  # which shows when the mask is read
                yield f"{file}, record {number}", Record(as_stored, data)[CLASS_MASKS]

    named = 0 if schema.label else len((manifest and manifest.class_names) or ())
    table, ignored = mask_values.settled(masks(), table, named)
    found = None
    if table:  # as a manifest holds it
        found = asdict(table) | {"values": [*table.values], "classes": [*table.classes]}
    return replace(schema, mask_classes=found, ignored_class=ignored)


def _size_in(data: bytes, format: Format) -> Size | None:
    try:
        return Record(format, data).size
    except ValueError:
        return None


def _with_promises(seen: list[Size], known: Evidence, schema: keys.Schema, on_error: str) -> Sizes:
    """Returns the sample's sizes, as certain if a manifest, TFDS or the user vouches for all."""
    given, manifest = known.given, known.manifest
    sampled = Sizes.of(seen, certain=bool(given.image_shape))
    promised: Any
    if manifest and schema.image_key == keys.IMAGE and not given.image_shape:
        size = manifest.image["height"], manifest.image["width"]
        return Sizes(None if None in size else size, True, sampled.seen)
    if given.image_shape and schema.storage == "encoded":
        promised = given.image_shape[0], given.image_shape[1]
        if set(seen) - {promised} and on_error == "raise":
            raise ValueError(
                f"{option('image_shape', given.image_shape)}, but there are images of "
                f"{sorted(set(seen) - {promised})[:3]}. {option('image_shape')} does not resize: "
                "leave it out, and add ka.Resize to the pipeline."
            )
    else:
        described = known.described.get(schema.image_key)
        promised = described.shape[-3:-1] if described and described.kind != "Tensor" else ()
    is_promised = len(promised) == 2 and None not in promised
    return Sizes(promised, True, sampled.seen) if is_promised else sampled
