"""Feeds a seeded pipeline through a real loader, and prints what it saw as JSON.

Run as `python -m tests.loaders.feeding LOADER START_METHOD`.
"""

import concurrent.futures
import json
import multiprocessing
import os
import sys

import keras
import numpy as np

import keras_augment as ka

BLACK = np.zeros((40, 40, 3), "uint8")
COUNT = 12  # images in an epoch
EPOCHS = 1 if "one-epoch" in sys.argv else 2


def make():
    """Its output shows its draw. The kernel covers the first two layers, but not the others."""
    layers = [ka.RandomCrop(32, 32), ka.RandomBrightness(shift=(0.1, 0.9))]
    return ka.Pipeline([*layers, ka.RandomGamma(exponent=(0.5, 2)), ka.Resize(1, 1)], seed=5)


AT_IMPORT = make() if "at-import" in sys.argv else None  # which a spawned worker makes anew


def backend_is_started(augment):
    if keras.backend.backend() == "tensorflow":
        from tensorflow.python.eager import context

        return context.context()._initialized
    if keras.backend.backend() == "jax":
        from jax._src import xla_bridge

        return xla_bridge.backends_are_initialized()
    return augment._counter is not None  # a variable, which torch would put on the GPU


class Images:
    """Each item is a draw, the result for a key, and whether its process runs the backend."""

    def __init__(self):
        self.augment = None if AT_IMPORT else make()

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        augment = self.augment or AT_IMPORT
        results = [np.asarray(augment(BLACK, key=key)).ravel()[0] for key in (None, index)]
        return np.array([*results, backend_is_started(augment)])


def torch_epochs(method, persistent=False):
    import torch

    loader = torch.utils.data.DataLoader(
        Images(),
        num_workers=2,
        multiprocessing_context=method,
        persistent_workers=persistent,
        generator=torch.Generator().manual_seed(0),
    )
    return [[item[0] for item in loader] for _ in range(EPOCHS)]


def grain_epochs(_):
    import grain
    from absl import flags

    flags.FLAGS(sys.argv[:1])
    items = grain.MapDataset.source(Images()).to_iter_dataset()
    return [list(items.mp_prefetch(grain.MultiprocessingOptions(2))) for _ in range(EPOCHS)]


class Batches(keras.utils.PyDataset):
    def __init__(self):
        super().__init__(workers=2, use_multiprocessing=True)
        self.images = Images()

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return self.images[index][None]


def keras_epochs(method):
    multiprocessing.set_start_method(method)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Identity()])
    batches = Batches()
    return [model.predict(batches, verbose=0) for _ in range(EPOCHS)]


def executor_epochs(method):
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        images = Images()
        return [list(pool.map(images.__getitem__, range(COUNT))) for _ in range(EPOCHS)]


LOADERS = {
    "torch": torch_epochs,
    "persistent": lambda method: torch_epochs(method, persistent=True),
    "grain": grain_epochs,
    "keras": keras_epochs,
    "executor": executor_epochs,
}

if __name__ == "__main__":
    names, method = sys.argv[1].split(","), sys.argv[2]
    # For spawned workers. Work on this device gives no values, so it shows as a GPU's would.
    os.environ["KERAS_TORCH_DEVICE"] = "meta"
    if "warm" in sys.argv:  # so that the backend's threads exist before the fork
        make()(np.zeros((64, 40, 40, 3), "uint8"))
    print(json.dumps([np.array(LOADERS[name](method)).tolist() for name in names]))
