"""Defines `TFRecordSource`, which is both a source and a layer that parses records."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import keras

from keras_augment import arguments
from keras_augment.backend.internals import without_autograph
from keras_augment.configs import Configured
from keras_augment.data.codecs.headers import DTYPES
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.core.problems import MAX_PIXELS, MAX_RECORD_BYTES
from keras_augment.data.core.reader import Reader
from keras_augment.data.files.paths import PathLike
from keras_augment.data.formats.tfrecord import discovery
from keras_augment.data.formats.tfrecord.catalog import Catalog
from keras_augment.data.formats.tfrecord.evidence import Overrides
from keras_augment.data.formats.tfrecord.fields import format_of
from keras_augment.data.formats.tfrecord.index import TFRecordIndex
from keras_augment.data.formats.tfrecord.opening import open_records
from keras_augment.data.formats.tfrecord.schema import Schema
from keras_augment.data.source import Source
from keras_augment.targets.table import unflatten

_RESERVED = ("images", "labels", "segmentation_masks")


class TFRecordSource(Source, Configured):
    """Reads images and their targets from TFRecord files.

    It finds the keys, the encoding and the compression from the bytes of up to eight files. The
    arguments after `files` are for what the data does not say. As a layer, it turns a serialized
    `tf.train.Example`, or a batch of them, into a dict of images and targets. Once saved, that
    layer works without the files.

    Args:
        files: A file, folder, glob, the prefix given to `write_tfrecords`, or a list of those. Each
            may be a URL that `tf.io.gfile` reaches, such as "gs://bucket/data/train".
        split: The split to read, where the files hold several, such as "train".
        image_key: The feature that holds the image, or a list with a feature for each band.
        label_key: The feature that holds the label.
        box_label_key: The feature that holds the boxes' labels, or "" to give them all the label 0.
        mask_key: The feature that holds a PNG segmentation mask.
        mask_classes: The class of each value in the masks, as in `{0: 0, 128: 1, 255: 2}`. Without
            it, masks are read as by `ka.ImageFolderSource`, but records from release 0.2.0 or
            earlier keep their values.
        image_shape: The shape of raw images, as stored. For encoded images, the shape that all of
            them have. It does not resize them.
        image_dtype: The dtype of raw images, or "uint8" or "uint16" for encoded ones.
        stored_format: "channels_first" or "channels_last", for raw images that could be either.
        channels: 1 to 4, to convert every image as Pillow would.
        label_offset: The number that the stored labels start from. It is subtracted.
        class_names: The name of each label. A label that is text becomes its index in this list. If
            the data has the same names in another order, its labels follow their names. A list that
            shares no name with the data's renames the classes by position. A label that is NaN or
            has no name is an error. Box labels that are only text are numbered by a file beside the
            records, or else alphabetically over all the splits.
        features: Further features to return: a list of keys, or a dict from new names to keys. One
            that TFDS declares comes in its shape, and one with a value for each box is padded to
            the slots. An image file comes as bytes, unless the pipeline's `targets` declare it.
        image_features: Like `features`, for those that hold image files, which are decoded.
        defaults: A value by key, for records that lack the label or one of `features`. A list says
            that the feature's length varies.
        num_records: The number of records. It saves counting them, where no manifest states it.
        on_error: "raise", or "skip" to go on past damage and report it.
        max_record_bytes: Larger records are refused.
        max_pixels: Larger images are refused.

    What it finds, by the writer:
        - TF-slim and tensor2tensor: the image, the label and "labels.txt".
        - Inception and ImageNet: the image, the label and its text. Pass `label_offset=1`.
        - TFDS: what "features.json" declares, which may be an image, a video or bands, a label, a
          mask, and boxes with their one class feature. Also class names and counts. Pass `split`.
        - Earth Engine: the size of a patch, from "mixer.json". Pass each band in `image_key`.
        - The Object Detection API, CVAT and Roboflow: the image, the boxes and a ".pbtxt" file.
        - DeepLab: the image and the mask. A palette PNG gives its indices.
        - The MNIST tutorial: a raw or JPEG image, and the label.
        - The CIFAR estimator: the label. Pass `image_shape=(3, 32, 32)`.
        - Kaggle: the image and the class. Pass `class_names` if the labels are only text.
        - StyleGAN: the raw image, at the highest resolution unless you pass `split="r05"`.
        - im2txt: the image. Pass `features=["image/caption_ids"]`.
        - `tf.io.serialize_tensor`: the image, with its shape and dtype.
        - Base64 text: an encoded image, or raw pixels with "image_height", "image_width" and
          "image_channels".

        If the sample has no labels or boxes but a later record does, reading stops there, with an
        error that says what to pass.

    Pixels:
        Images keep their dtype and channels. If the sample's channels differ, all become RGB, and
        transparent ones are laid over white. If it mixes 8 and 16 bits, all get 16. A later record
        that would lose its colour or its bits is an error, unless you pass `channels` or
        `image_dtype`.

        Images are not turned by their EXIF tag, since their boxes refer to the stored pixels. CMYK
        from other writers may differ from Pillow's by one level. A palette BMP is refused, and so
        is WebP under TensorFlow 2.19, which cannot decode it.

    Missing records:
        Names that end in "-of-N" say how many shards there are, so a missing one is an error. To
        read only some, list them. A file that was cut exactly between two records looks whole,
        unless a manifest, "dataset_info.json" or `num_records` states the count. For a Git LFS
        pointer, a Parquet file, a tar archive or other messages than Examples, the error says what
        the file is.

    Buckets:
        Opening a set lists its folder once, and reads the files beside the records and the start of
        up to eight shards. To save requests, sizes are not compared with the manifest, so a cut
        shard is found only when it is read. And files whose names differ only in numbers are taken
        to have one compression. Without a stated count, all records are fetched once to count them,
        and `on_error="skip"` always fetches them once more. A failed request raises an `OSError`
        with the bucket's message. This is tested on "ram://" and "file://" alone.
    """

    def __init__(
        self,
        files: PathLike | Sequence[PathLike],
        *,
        split: str | None = None,
        image_key: str | Sequence[str] | None = None,
        label_key: str | None = None,
        box_label_key: str | None = None,
        mask_key: str | None = None,
        mask_classes: Mapping[int, int] | None = None,
        image_shape: Sequence[int] | None = None,
        image_dtype: str | None = None,
        stored_format: str | None = None,
        channels: int | None = None,
        label_offset: int = 0,
        class_names: Sequence[str] | None = None,
        features: Sequence[str] | Mapping[str, str] = (),
        image_features: Sequence[str] | Mapping[str, str] = (),
        defaults: Mapping[str, Any] | None = None,
        num_records: int | None = None,
        on_error: str = "raise",
        max_record_bytes: int = MAX_RECORD_BYTES,
        max_pixels: int = MAX_PIXELS,
        **kwargs: Any,
    ) -> None:
        saved = Schema.from_config(config) if (config := kwargs.pop("schema", None)) else None
        super().__init__(**kwargs)
        self.built, self.supports_jit = True, False
        self.on_error = arguments.one_of("on_error", on_error, ("raise", "skip"))
        self._max_pixels = arguments.integer("max_pixels", max_pixels, 1)
        max_record_bytes = arguments.integer("max_record_bytes", max_record_bytes, 1)
        num_records = arguments.optional_integer("num_records", num_records, 1)
        if not isinstance(defaults or {}, Mapping):
            raise arguments.refuse("defaults", defaults, "a dict from feature keys to values")
        given = Overrides(
            _checked_image_key(image_key),
            label_key,
            mask_key,
            _checked_shape(image_shape),
            arguments.one_of("image_dtype", image_dtype, (None, *DTYPES)),
            arguments.one_of(
                "stored_format", stored_format, (None, "channels_last", "channels_first")
            ),
            arguments.one_of("channels", channels, (None, 1, 2, 3, 4)),
            arguments.integer("label_offset", label_offset, 0),
            arguments.names("class_names", class_names),
            arguments.renamed("features", features, _RESERVED),
            arguments.renamed("image_features", image_features, _RESERVED),
            dict(defaults or {}),
            MaskClasses.of(mask_classes),
            # A saved layer has settled this already.
            (saved.box_label_key or "") if saved else box_label_key,
        )

        @functools.cache
        def open_files() -> Reader:
            catalog = Catalog(discovery.select(files, split), max_record_bytes)
            return open_records(catalog, given, num_records, on_error, max_pixels, saved)

        self._open = open_files
        # A saved layer carries its schema, so that it parses where the files are not.
        self._schema = saved or self._index.schema

    @property
    def _index(self) -> TFRecordIndex:
        return cast(TFRecordIndex, self._reader.index)

    @property
    def _reader(self) -> Reader:  # type: ignore[override]
        return self._open()

    def __dir__(self) -> list[str]:
        # Keras reads every attribute of a layer that it saves, and these would read all the files.
        hidden = "names", "labels", "_roster", "_readable", "_originals", "_tally"
        return [name for name in super().__dir__() if name not in hidden]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "schema": self._schema.as_config()}

    @without_autograph
    def __call__(self, serialized: Any, **kwargs: Any) -> Any:
        if isinstance(serialized, keras.KerasTensor):
            return super().__call__(serialized, **kwargs)
        return self.call(serialized)

    def call(self, serialized: Any) -> dict[str, Any]:
        from keras_augment.data.tfdata.layer import parsed

        return parsed(serialized, format_of(self._schema, self._max_pixels))

    def compute_output_spec(self, serialized: Any, **kwargs: Any) -> Any:
        format, lead = format_of(self._schema, self._max_pixels), tuple(serialized.shape)
        fields = {key: format[key] for key in format.usual}
        flat = {k: keras.KerasTensor((*lead, *f.shape), f.dtype) for k, f in fields.items()}
        return unflatten(flat, {})


def _checked_shape(shape: Any) -> tuple[int, ...] | None:
    if shape is None:
        return None
    if not (
        arguments.is_sequence(shape)
        and len(shape) in (3, 4)
        and all(arguments.is_integer(s) and s > 0 for s in shape)
    ):
        raise arguments.refuse(
            "image_shape", shape, "three positive integers, such as (32, 32, 3), or four for a clip"
        )
    return tuple(map(int, shape))


def _checked_image_key(key: Any) -> str | list[str] | None:
    if key is None or isinstance(key, str):
        return key
    if not (arguments.is_sequence(key) and len(key) and all(isinstance(k, str) for k in key)):
        raise arguments.refuse(
            "image_key", key, "a feature's key, or a list with one for each band"
        )
    return list(key) if len(key) > 1 else str(key[0])
