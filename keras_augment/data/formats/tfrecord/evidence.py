"""Gathers what a schema is inferred from: a sample, the side files and the user's arguments."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_augment.data.codecs import headers
from keras_augment.data.codecs.mask_classes import MaskClasses
from keras_augment.data.formats.tfrecord import tfds
from keras_augment.data.formats.tfrecord.manifest import Manifest
from keras_augment.data.formats.tfrecord.sample import Sample


@dataclass(frozen=True)
class Overrides:
    """Holds the user's arguments about the records, which win over what is inferred."""

    image_key: str | list[str] | None
    label_key: str | None
    mask_key: str | None
    image_shape: tuple[int, ...] | None
    image_dtype: str | None
    stored_format: str | None
    channels: int | None
    label_offset: int
    class_names: list[str] | None
    features: Mapping[str, str]
    image_features: Mapping[str, str]
    defaults: Mapping[str, Any]
    mask_classes: MaskClasses | None
    box_label_key: str | None  # "" where the boxes have no labels


@dataclass(frozen=True)
class Evidence:
    """Holds all that is known of one set of records before its schema is inferred."""

    sample: Sample
    given: Overrides
    manifest: Manifest | None
    described: tfds.Features
    folder: Path  # where the side files lie

    def declared(self, *kinds: str) -> list[str]:
        """Returns the sample's keys that TFDS declares as one of these kinds."""
        present = sorted(self.described.keys() & self.sample.kinds.keys())
        return [key for key in present if self.described[key].kind in kinds]

    def probed(self, key: str, most: int | None = None) -> dict[str, headers.Header]:
        """Returns the headers of the sample's images under `key`, by file and record."""
        sample, probed = self.sample, {}
        for (file, record), example in list(zip(sample.places, sample.examples, strict=True))[
            :most
        ]:
            if example.kinds.get(key) == "string" and example.values[key]:
                with contextlib.suppress(ValueError):
                    probed[f"{file}, record {record}"] = headers.probe(
                        example.values[key][0], 2**62
                    )
        return {
            p: h for p, h in probed.items() if h.format in ("JPEG", "PNG", "WEBP", "GIF", "BMP")
        }
