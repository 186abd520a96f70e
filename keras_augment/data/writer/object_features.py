"""Prepares the further features that belong to boxes, such as instance masks, for the writer."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_augment.data.codecs import resizing, runs
from keras_augment.data.core.index import Index
from keras_augment.data.formats.tfrecord import schema as keys
from keras_augment.data.writer.encoding import Encoded, Undecodable
from keras_augment.targets.keypoints import KEYPOINTS
from keras_augment.targets.objects import INSTANCE_MASKS

_USUAL = {KEYPOINTS, "iscrowd", "difficult", keys.MASK_RUNS}


class ObjectFeatures:
    """Watches which features of a set have a row for each box, and compresses instance masks."""

    def __init__(self) -> None:
        self._others: set[str] = set()
        self._box_counts: set[int] = set()
        self._compresses: bool | None = None  # as the first record decides

    def taken_in(
        self, further: dict[str, Any], record: Mapping[str, Any], stored_boxes: int, image: Encoded
    ) -> dict[str, Any]:
        """Returns a record's further features, as they are to be stored."""
        masks, count = further.get(INSTANCE_MASKS), len(record["bounding_boxes"]["labels"])
        if self._compresses is None:
            self._compresses = _are_instance_masks(masks, count, image)
        if self._compresses and masks is not None:
            further = {name: value for name, value in further.items() if name != INSTANCE_MASKS}
            further[keys.MASK_RUNS] = _runs_of(masks, count, image)[:stored_boxes]
        self._box_counts.add(stored_boxes)
        self._others |= {
            n for n, value in further.items() if np.shape(value)[:1] != (stored_boxes,)
        }
        return further

    def describe(self, features: dict[str, dict[str, Any]], origin: Index | None) -> None:
        """Marks those of the manifest's `features` that have a row for each box."""
        for name in features.keys() - self._others if self._box_counts else ():
            # Where all images have as many boxes, any feature may have that length by chance.
            is_sure = len(self._box_counts) > 1 or name in _USUAL.union(
                origin.per_object if origin else ()
            )
            if is_sure and (name != KEYPOINTS or len(features[name]["shape"]) == 3):
                features[name]["per_box"] = True


def _are_instance_masks(masks: Any, count: int, image: Encoded) -> bool:
    """Returns whether these are masks of 0 and 1, one for each box. Others are stored as given."""
    if masks is None or isinstance(masks, runs.Runs):
        return masks is not None
    if masks.shape == (count, *image.size_before):
        return masks.dtype.kind in "biu" and bool(((masks == 0) | (masks == 1)).all())
    return count == 0 and masks.shape == (0,)


def _runs_of(masks: Any, count: int, image: Encoded) -> np.ndarray:
    if isinstance(masks, runs.Runs):
        try:
            if masks.fault:
                raise ValueError(masks.fault)
            counts = [runs.resized(each, image.size_before, image.size) for each in masks.counts]
        except ValueError as error:
            raise Undecodable(str(error)) from None
    elif _are_instance_masks(masks, count, image) or count == masks.size == 0:
        counts = [runs.of_mask(resizing.resized_mask(mask, image.size)) for mask in masks]
    else:
        raise ValueError(
            f"'instance_masks' must be {(count, *image.size_before)} and hold 0 and 1 as integers "
            f"or truth values, like the first record's. Received {masks.dtype} of {masks.shape}."
        )
    return np.array(counts, object)
