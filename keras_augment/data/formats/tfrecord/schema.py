"""Describes where a set of `tf.train.Example`s keeps its images and targets."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

# TF-slim's and the Object Detection API's keys, which are also the ones that this package writes.
IMAGE = "image/encoded"
FORMAT = "image/format"
HEIGHT, WIDTH, CHANNELS = "image/height", "image/width", "image/channels"
FRAMES, DTYPE = "image/frames", "image/dtype"
LABEL, CLASS_TEXT = "image/class/label", "image/class/text"
MASK, MASK_FORMAT = "image/segmentation/class/encoded", "image/segmentation/class/format"
BOX_SIDES = tuple(f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))
BOX_LABEL, BOX_TEXT = "image/object/class/label", "image/object/class/text"
FILE_NAME, ORIGINAL_SIZE = "image/filename", "image/original_size"
MASK_RUNS = "image/object/mask/counts"  # COCO's compressed run lengths, for each box
SIZE_KEYS = (
    (HEIGHT, "height", "rows", "image_height"),
    (WIDTH, "width", "cols", "image_width"),
    (CHANNELS, "depth", "channels", "image/depth", "image_channels"),
)
SHAPE_KEYS = ("shape", "image/shape")
DESCRIPTIONS = (FORMAT, HEIGHT, WIDTH, CHANNELS, DTYPE, MASK_FORMAT, ORIGINAL_SIZE, MASK_RUNS)

# Oriented boxes are stored as further features, under the names of their flat arrays. Those are
# spelt out, since the writer's workers import this module, and `targets` would bring in Keras.
ORIENTED: dict[str, dict[str, Any]] = {
    "oriented_boxes/corners": {"dtype": "float32", "shape": [None, 4, 2], "per_box": True},
    "oriented_boxes/labels": {"dtype": "int64", "shape": [None], "per_box": True},
}

TFDS_BOXES = "objects/bbox"

# What decides the values of a saved layer's labels and pixels, and might be inferred otherwise.
_SETTLED = (
    *("box_label_key", "box_label_names", "mask_dtype", "renumbering", "class_count"),
    *("dtype", "over_white", "mask_classes", "ignored_class"),
)


@dataclass(frozen=True)
class Feature:
    """Says how one feature is stored, and what it is read as."""

    key: str
    kind: str  # "int64", "float32" or "string"
    shape: list[int | None]
    dtype: str
    default: Any = None
    in_sequence: bool = False  # among a SequenceExample's feature lists
    states_shape: bool = True  # whether a record says its shape, where that has several axes
    channels: int | None = None  # if it is an image file that is to be decoded, to `dtype`
    on_grid: bool = True  # whether that image has the size of the main one


@dataclass(frozen=True)
class Schema:
    """Holds all that is needed to parse a record. It is saved with the layer."""

    image_key: str
    storage: str  # "encoded", "frames" of those, "raw", "tensor", or the kind of a list of numbers
    channels: int
    dtype: str
    may_drop_color: bool = False
    stored_shape: list[int | str] = field(default_factory=list)  # numbers, or keys that hold them
    shape_key: str | None = None  # the one key that holds the whole stored shape
    channels_first: bool = False
    label: Feature | None = None
    label_names: list[str] | None = None  # where labels are text
    label_offset: int = 0
    mask_key: str | None = None
    mask_dtype: str = "uint8"
    box_keys: list[str] = field(default_factory=list)
    box_label_key: str | None = None
    features: dict[str, Feature] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # targets that the sample lacks, by kind
    may_drop_bits: bool = True
    wrapping: str | None = None  # "base64" or "zlib", around the image's bytes
    band_keys: list[str] = field(default_factory=list)  # where each band is a feature of its own
    box_format: str = "rel_yxyx"  # where one feature holds all four sides
    box_label_names: list[str] | None = None  # where the boxes' labels are text
    has_instance_masks: bool = False
    per_object: list[str] = field(default_factory=list)  # the features with a row for each box
    name: Feature | None = None
    has_original_size: bool = False
    over_white: bool = False  # whether an image that loses its alpha channel is laid over white
    lacks_masks: bool = False  # whether an object without run lengths has only a box
    # The new number of each stored class, by target. None in a config that numbers no classes.
    renumbering: dict[str, list[int]] | None = None
    mask_classes: dict[str, Any] | None = None  # the attributes of a `MaskClasses`
    ignored_class: int | None = None
    class_count: int | None = None  # where the labels are checked against it

    def table_for(self, key: str) -> list[int] | None:
        return (self.renumbering or {}).get(key)

    def has_named_classes(self, target: str) -> bool:
        """Returns whether each of this target's values must be one of `class_count` classes."""
        is_list = not self.label or (
            self.label.kind == "int64" and self.label.shape in ([], [None])
        )
        # Where there are labels for the image, the names are theirs and not the boxes'.
        return bool(self.class_count) and is_list and (target == "labels") == bool(self.label)

    def as_settled_by(self, saved: "Schema") -> "Schema":
        """Returns this schema, with the class numbers and the pixel values of a saved one."""
        return replace(self, **{name: getattr(saved, name) for name in _SETTLED})

    def as_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Schema":
        label, name = (config.get(key) and Feature(**config[key]) for key in ("label", "name"))
        features = {key: Feature(**feature) for key, feature in config["features"].items()}
        return cls(**{**config, "label": label, "name": name, "features": features})
