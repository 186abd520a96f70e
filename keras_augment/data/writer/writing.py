"""Writes TFRecord shards and their manifest, all or nothing."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from keras_augment import arguments
from keras_augment.data.codecs import resizing
from keras_augment.data.core import labels
from keras_augment.data.core.problems import MAX_PIXELS, Problem, report, report_total_loss
from keras_augment.data.files import workers
from keras_augment.data.files.paths import PathLike
from keras_augment.data.formats.folder.source import ImageFolderSource
from keras_augment.data.source import Source
from keras_augment.data.writer import destinations, intake
from keras_augment.data.writer.encoding import (
    Encoding,
    Undecodable,
    encode,
    images_per_chunk,
    is_mere_copy,
)
from keras_augment.data.writer.serializing import Serializer
from keras_augment.data.writer.shards import Shards
from keras_augment.targets.table import CLASS_MASKS


def write_tfrecords(
    data: Any,
    prefix: PathLike,
    *,
    num_shards: int | None = None,
    encoding: str | None = None,
    compression: str | None = None,
    resize: int | Sequence[int] | None = None,
    class_names: Sequence[str] | None = None,
    data_format: str | None = None,
    shuffle: bool | None = None,
    seed: int = 0,
    overwrite: bool = False,
    on_error: str = "raise",
    max_pixels: int = MAX_PIXELS,
    progress: bool = True,
) -> list[str]:
    """Writes `PREFIX-00000-of-0000N.tfrecord` with TF-slim's keys, and `PREFIX-manifest.json`.

    The set is written to a hidden folder, and appears only once it is complete. If the writer is
    killed or the disk fills, any earlier set stays as it was. A second writer of the same prefix is
    refused. Longer work is spread over a process for each core, which the variable
    `LOKY_MAX_CPU_COUNT` limits. The result does not depend on their number.

    An image that its EXIF tag turns is stored upright. A turned JPEG is compressed again, as
    strongly as before, which moves its pixels by a level or two. `encoding="png"` keeps them.

    Args:
        data: A folder or a zip of images, a source, `(images, labels)` arrays, an array of images,
            or an iterable of dicts. A dict's "images" is an array, encoded bytes or a path; it may
            also have "labels", "segmentation_masks", "bounding_boxes" (pixel xyxy),
            "oriented_boxes", "instance_masks" (one for each box) and further keys.
        prefix: Where to write, such as "data/train" or "gs://bucket/data/train". For a URL, each
            shard is written to the temporary folder and then uploaded. A bucket has no locks, so
            run only one writer. The files are moved into place one by one, and back if a request
            fails. A writer that is killed meanwhile leaves a set whose missing shards are reported.
        num_shards: The number of files. Defaults to one for every 128 MB.
        encoding: "jpeg" (of quality 95), "png" or "raw". By default JPEG and PNG images keep their
            bytes, a JPEG that has to be turned or resized stays a JPEG, and all else is stored
            without loss.
        compression: "gzip" or "zlib". Worthwhile only for raw images.
        resize: `(height, width)`, or one number. A number shrinks each image, in proportion, until
            its shorter side has that length, and leaves smaller ones alone. Masks, boxes, keypoints
            and further arrays of the image's size follow.
        class_names: The name of each label, for the manifest. A label that is text becomes its
            index in this list. If this reorders a source's class names, its labels follow them. New
            names rename the classes by position.
        data_format: "channels_first" if images that are arrays have their channels first, or
            "channels_last" if they only look as though they had. They are stored channels last.
        shuffle: Whether to shuffle across the shards. By default, only image files and joined
            sources are shuffled, if they can be read by position.
        seed: The seed of the shuffle.
        overwrite: Whether to replace a set with this prefix.
        on_error: "raise", or "skip" to leave out unreadable images and report them.
        max_pixels: Larger image files are refused.
        progress: Whether to show a progress bar.

    Returns:
        The paths of the shards.

    What a dict may hold:
        - "images" may also be a video clip.
        - "labels" is a number, a vector, or a name from `class_names` or a pandas categorical.
          Vectors of integers may differ in length. NaN, or a label without a name, is an error.
        - "oriented_boxes" has "corners", in pixels, and "labels". Any "bounding_boxes" must hold
          the same objects in the same order. Without them, the upright bounds are stored as those.
        - "instance_masks" is `(B, H, W)`. Integers or booleans of 0 and 1 are run-length encoded.
        - Further keys may hold numbers, strings or arrays of them, which `ka.TFRecordSource`
          returns unasked. float64 becomes float32.

        Columns of a frame are paired by position. A source is written with all its targets, and
        TFRecords also with the features that their source does not return. One whose key means
        something else here gets the prefix "source/".

    The records:
        Each is a `tf.train.Example`, which plain TensorFlow reads.

        - "image/encoded" holds the bytes, and "image/format" says "jpeg", "png" or "raw". Raw is
          little-endian and channels last.
        - "image/height", "image/width" and "image/channels" are the shape. Raw images have
          "image/dtype" too, and clips "image/frames".
        - "image/class/label" counts from 0. "image/segmentation/class/encoded" is a gray PNG.
        - "image/object/bbox/{xmin,ymin,xmax,ymax}" are fractions of the image, with their classes
          in "image/object/class/label".
        - "image/object/mask/counts" has COCO's compressed run lengths for each box.
        - "oriented_boxes/corners", its "/shape" and "oriented_boxes/labels" hold an oriented box,
          in pixels, for each upright one.
        - "image/filename" is the record's name. "image/original_size" is its size before `resize`.
        - A further feature is flattened under its key, with "KEY/shape" if it has several axes.

        Boxes with the label -1 are left out. But those before a real box are kept if there are
        oriented boxes, or a feature with a row for each box, so that the rows still match.

    The manifest:
        It has format version 2, and version 1 is read too. The shards can be read without it. It
        lists each shard's records and bytes, the compression, the largest record's size, the image
        and mask types, the most boxes in an image, the class names and the further features.

        "ignored_class" marks pixels without a class. "lacks_masks" says that some objects have only
        a box, and "over_white" that transparent images are laid over white. "keypoint_pairs" and
        "category_ids" are the source's. A feature named "labels" says that labels vary in length,
        and one marked "per_box" has a row for each box.
    """
    num_shards = arguments.optional_integer("num_shards", num_shards, 1)
    if isinstance(compression, str):
        compression = compression.lower()
    compression = (
        arguments.one_of("compression", compression, (None, "gzip", "zlib")) or ""
    ).upper()
    arguments.one_of("on_error", on_error, ("raise", "skip"))
    arguments.one_of("data_format", data_format, (None, "channels_last", "channels_first"))
    how = Encoding(
        arguments.one_of("encoding", encoding, (None, "jpeg", "png", "raw")),
        resizing.checked(resize),
        arguments.integer("max_pixels", max_pixels, 1),
    )
    names, seed = arguments.names("class_names", class_names), arguments.integer("seed", seed, 0)
    with destinations.claimed(prefix, arguments.flag("overwrite", overwrite)) as destination:
        folder, stem = destination.folder, destination.stem
        if isinstance(data, str | os.PathLike):
            data = ImageFolderSource(
                data, class_names=names, on_error=on_error, max_pixels=max_pixels
            )
        if isinstance(data, tuple) and len(data) == 2:
            names = names or labels.categories(data[1])
        given, count, how = intake.records_in(data, how, shuffle, seed)
        if isinstance(data, Source):
            serializer = Serializer(names or data.class_names, data._reader.index)
            records = intake.plain_records(given, "channels_last")
            if renumbered := names and intake.renumbering_of(data, names):
                how = replace(how, mask_table=renumbered.tables.get(CLASS_MASKS))
                records = intake.changed(records, renumbered)
        else:
            serializer, records = Serializer(names), intake.plain_records(given, data_format)
        shards = Shards(destination, compression, num_shards, count)
        with (
            contextlib.closing(_serialized(records, how, serializer, on_error)) as serialized,
            tqdm(serialized, f"Writing {stem}", count, unit="image", disable=not progress) as shown,
        ):
            listed = shards.write(shown)
        destination.publish(serializer.manifest(listed, compression, shards.largest))
    return [str(folder / shard["name"]) for shard in listed]


def _serialized(
    records: Iterable[tuple[str, intake.Record]],
    how: Encoding,
    serializer: Serializer,
    on_error: str,
) -> Generator[bytes, None, None]:
    """Yields each serialized record.

    Workers encode the images. The rest is done here, since it depends on the records before.
    """
    waiting: deque[tuple[str, intake.Record]] = deque()
    records = iter(records)
    first = list(itertools.islice(records, 1))

    def jobs() -> Iterator[workers.Job]:
        for place, record in itertools.chain(first, records):
            waiting.append((place, record))
            yield record["images"], record.get("segmentation_masks"), how

    problems, written = [], 0
    sample = first[0][1] if first else {"images": b""}
    per_chunk = images_per_chunk(sample["images"])
    spreads = not is_mere_copy(sample["images"], sample.get("segmentation_masks"), how)
    with contextlib.closing(workers.outcomes(encode, jobs(), per_chunk, spreads=spreads)) as images:
        for image in images:
            place, record = waiting.popleft()
            try:
                if isinstance(image, ValueError):
                    raise image
                serialized = serializer.serialize(record, image)
            except Undecodable as error:
                problems.append(Problem(place, None, str(error)))
                if on_error == "raise":
                    break
                continue
            except ValueError as error:
                raise ValueError(f"{place}: {error}") from None
            written += 1
            yield serialized
    if not written:
        report_total_loss(problems if on_error == "skip" else [])
    report(problems, on_error)
