"""Sets Strengths under a DataLoader's persistent worker, and prints what it saw as JSON.

Run as `python -m tests.loaders.steering START_METHOD`.
"""

import json
import sys

import numpy as np
import torch

import keras_augment as ka

BLACK = np.zeros((1, 1, 1), "uint8")
AT_IMPORT = ka.RandomInvert(p=ka.Strength(0))  # which a spawned worker makes anew


class Levels:
    """Each item is the result of a layer that is sent to the worker, and of the one above."""

    def __init__(self):
        self.sent = ka.RandomInvert(p=ka.Strength(0))

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return np.ravel([np.asarray(layer(BLACK)) for layer in (self.sent, AT_IMPORT)])


if __name__ == "__main__":
    levels, seen = Levels(), []
    loader = torch.utils.data.DataLoader(
        levels, None, num_workers=1, multiprocessing_context=sys.argv[1], persistent_workers=True
    )
    for values in ((), (1, 0), (0, 1)):
        for layer, value in zip((levels.sent, AT_IMPORT), values, strict=False):
            layer.p.assign(value)
        seen += [item.tolist() for item in loader]
    print(json.dumps(seen))
