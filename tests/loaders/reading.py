"""Reads a source's examples through a real loader, and prints what it saw as JSON.

Run as `python -m tests.loaders.reading FOLDER LOADER ...`, on images from `write_grays`.
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import keras_augment as ka

COUNT = 12


def write_grays(folder):
    """Image n is gray with the value 10 n, and has a size of its own."""
    for number in range(COUNT):
        path = Path(folder, "ab"[number % 2], f"{number:02}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + number, 16), (10 * number,) * 3).save(path)


def examples(folder, mixes=False):
    """Each output pixel, less the image's value, shows its draw."""
    layers = [ka.RandomResizedCrop(2, 3), ka.RandomBrightness(shift=(0.1, 0.4))]
    augment = ka.Pipeline(layers + [ka.MixUp(p=0.01)] * mixes, output_format="channels_first")
    return ka.ImageFolderSource(folder).examples(augment, training=True, x=["images", "names"])


def seen(batches):
    """Each record's number and its draw."""
    found = []
    for x, _ in batches:
        assert x["images"].shape[1:] == (3, 2, 3)
        for name, image in zip(x["names"], np.asarray(x["images"]), strict=True):
            found.append((number := int(name[2:4]), float(image[0, 0, 0]) - 10 * number))
    return found


def torch_epochs(folder, method, persistent=""):
    from torch.utils.data import DataLoader

    data = examples(folder, mixes=method == "spawn")
    how = {"multiprocessing_context": method, "persistent_workers": bool(persistent)}
    loader = DataLoader(data, 4, shuffle=True, num_workers=2, collate_fn=data.collate, **how)
    return [seen(loader) for _ in range(2)]


def grain_epochs(folder):
    import grain
    from absl import flags

    flags.FLAGS(sys.argv[:1])
    data = examples(folder)
    batches = grain.MapDataset.source(data).seed(0).shuffle().repeat(2)
    batches = batches.batch(4, batch_fn=data.collate).to_iter_dataset()
    found = seen(batches.mp_prefetch(grain.MultiprocessingOptions(2)))
    return [found[:COUNT], found[COUNT:]]


def _as_rank(rank, folder, results):
    import keras
    import torch

    torch.distributed.init_process_group("gloo", f"file://{folder}/.store", rank=rank, world_size=2)
    keras.utils.set_random_seed(0)  # alike in both, as scripts often have it
    data, epochs = examples(folder), []
    sampler = torch.utils.data.DistributedSampler(data)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        loader = torch.utils.data.DataLoader(data, 4, sampler=sampler, collate_fn=data.collate)
        epochs.append(seen(loader))
    results.put(epochs)
    torch.distributed.barrier()


def distributed_epochs(folder):
    import torch

    results = torch.multiprocessing.get_context("fork").SimpleQueue()
    torch.multiprocessing.start_processes(_as_rank, (folder, results), 2, start_method="fork")
    return [first + second for first, second in zip(results.get(), results.get(), strict=True)]


def all_else(folder):
    """What else a source can do without TensorFlow."""
    source, out = ka.ImageFolderSource(folder), Path(folder, ".out")
    ka.write_tfrecords(source.holdout(0.5)[0], out / "set", compression="gzip", progress=False)
    packed = ka.TFRecordSource(out)
    cached = packed.cached(out / ".cache", resize=8)
    assert packed.verify() == [] and ka.preview(packed, ka.RandomFlip(), count=2).width
    assert [r["images"][0, 0, 0] for r in cached.examples()] == [
        10 * int(n[2:4]) for n in packed.names
    ]
    try:
        packed.dataset(2, training=False)
    except ModuleNotFoundError as error:
        assert "source.examples" in str(error)
    else:
        raise AssertionError("TensorFlow is not hidden.")


if __name__ == "__main__":
    folder, *jobs = sys.argv[1:]
    runs = [globals()[name](folder, *how) for name, *how in (job.split(",") for job in jobs)]
    print(json.dumps([run for run in runs if run]))
