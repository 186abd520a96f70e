"""For each layer, a batch with every target that it can keep right."""

import numpy as np

from tests.helpers import noise, smooth

_REFUSED = {
    "AugMix": {"segmentation_masks", "bounding_boxes", "keypoints"},
    "MixUp": {"segmentation_masks"},
    "CutMix": {"bounding_boxes", "keypoints"},
}


def targets_for(name, count=8, height=16, width=20):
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
    return {key: value for key, value in targets.items() if key not in _REFUSED.get(name, ())}


def batch_for(name):
    return {"images": smooth(8, 16, 20), **targets_for(name)}
