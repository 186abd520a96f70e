"""For each layer, a batch with the targets that it can keep right."""

import numpy as np

from tests.helpers import noise, smooth
from tests.layers.examples import NEED_TARGETS, REPRESENTATIVES, fitting

_REFUSED = {
    "AugMix": {"segmentation_masks", "bounding_boxes", "keypoints"},
    "MixUp": {"segmentation_masks"},
    "CutMix": {"bounding_boxes", "keypoints"},
}

# The engine moves points in one way for all affine maps, and in one for all curved ones. That is
# slow to trace, so by default only these layers get them.
_WITH_POINTS = {*REPRESENTATIVES, *NEED_TARGETS, "RandomRipple"}


def targets_for(name, count=8, height=16, width=20, *, points=False):
    targets = {
        "labels": np.arange(count, dtype="int32") % 6,
        "segmentation_masks": noise(count, height, width, 1) % 3,
        "bounding_boxes": {
            "boxes": np.tile(np.float32([[4, 3, 14, 12], [0, 0, 0, 0]]), (count, 1, 1)),
            "labels": np.tile(np.int32([2, -1]), (count, 1)),
        },
        "keypoints": np.tile(np.float32([[9.5, 7.25, 1]]), (count, 1, 1)),
    }
    if name == "CopyPaste":
        targets["instance_masks"] = noise(count, 2, height, width) // 200
        targets["keypoints"] = np.repeat(targets["keypoints"][:, None], 2, axis=1)
    if not (points or name in _WITH_POINTS):
        del targets["bounding_boxes"], targets["keypoints"]
    return {key: value for key, value in targets.items() if key not in _REFUSED.get(name, ())}


def batch_for(name, **options):
    images = fitting(name, smooth(8, 16, 20))
    return {"images": images, **targets_for(name, *images.shape[:3], **options)}
