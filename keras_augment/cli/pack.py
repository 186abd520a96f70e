"""Runs `keras-augment pack`, which writes a data set to TFRecords."""

import argparse

from keras_augment import arguments
from keras_augment.cli.opening import layout_of, opened
from keras_augment.cli.terminal import shown
from keras_augment.data.files.paths import located
from keras_augment.data.formats.tfrecord.source import TFRecordSource
from keras_augment.data.source import Source
from keras_augment.data.writer import destinations
from keras_augment.data.writer.writing import write_tfrecords


def run(given: argparse.Namespace) -> int:
    if given.holdout is not None and not 0 < given.holdout < 1:
        raise arguments.refuse("holdout", given.holdout, "a share between 0 and 1, such as 0.1")
    prefixes = [given.prefix]
    if given.holdout:
        joint = "" if given.prefix.endswith(("/", "\\")) else "-"
        prefixes = [given.prefix + joint + split for split in ("train", "validation")]
    layout = layout_of([given.folder], given)
    source = opened(layout, given.on_error)
    if layout.path != given.folder or layout.source not in ("ImageFolderSource", "TFRecordSource"):
        print(f"Reading {shown(layout)}")
    parts = source.holdout(given.holdout, seed=given.seed) if given.holdout else [source]
    for prefix in prefixes[1:]:  # so that neither part is written if one would be refused
        with destinations.claimed(prefix, given.overwrite):
            pass
    for part, prefix in zip(parts, prefixes, strict=True):
        _write(part, prefix, given)
    return 0


def _write(source: Source, prefix: str, given: argparse.Namespace) -> None:
    limits = {} if given.max_pixels is None else {"max_pixels": given.max_pixels}
    shards = write_tfrecords(
        source,
        prefix,
        num_shards=given.num_shards,
        encoding=given.encoding,
        compression=given.compression,
        resize=given.resize[0] if given.resize and len(given.resize) == 1 else given.resize,
        seed=given.seed,
        overwrite=given.overwrite,
        on_error=given.on_error,
        **limits,
    )
    count = TFRecordSource(shards, **limits).num_records
    megabytes = sum(located(shard).stat().st_size for shard in shards) / 1e6
    print(f"Wrote {count:,} records to {len(shards)} shard(s), {megabytes:,.1f} MB. Read them with")
    print(f"  ka.TFRecordSource({prefix!r})")
