"""Writes Parquet files with Hugging Face's `datasets`, and tar shards with `webdataset`."""

import io
import os
import tarfile

import numpy as np

from tests.data.files import encoded


def hugging_face():
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    datasets.disable_progress_bars()
    return datasets


def noise(count, size=(6, 8), channels=3):
    return np.random.default_rng(0).integers(0, 256, (count, *size, channels), "uint8")


def numbered_image(number, side=4):
    return encoded(np.full((side, side, 3), number % 256, "uint8"))


def write_parquet(path, columns, features=None, rows_per_group=None, **options):
    datasets = hugging_face()
    path.parent.mkdir(parents=True, exist_ok=True)
    table = datasets.Dataset.from_dict(columns, features and datasets.Features(features))
    table.to_parquet(path, batch_size=rows_per_group, **options)
    return path


def numbered_parquet(path, numbers, labels=None, names=None, side=4, **options):
    """Each image's pixels are its number, and so is its label unless others are given."""
    datasets = hugging_face()
    images = [{"bytes": numbered_image(n, side), "path": f"{n}.png"} for n in numbers]
    label = datasets.ClassLabel(names=names) if names else datasets.Value("int64")
    columns = {"image": images, "label": list(numbers if labels is None else labels)}
    return write_parquet(path, columns, {"image": datasets.Image(), "label": label}, **options)


def write_tar(path, samples):
    import webdataset

    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        path.open("wb") as file,
        webdataset.TarWriter(file, compress=path.name.endswith("gz")) as writer,
    ):
        for sample in samples:
            writer.write(sample)
    return path


def numbered_tar(path, numbers, labels=None):
    pairs = zip(numbers, numbers if labels is None else labels, strict=True)
    samples = ({"__key__": str(n), "png": numbered_image(n), "cls": label} for n, label in pairs)
    return write_tar(path, samples)


def plain_tar(path, members):
    """Writes (name, bytes) pairs as they come, as the `tar` program would."""
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def firsts(dataset):
    """The first pixel of each image of a dataset of (images, labels)."""
    return [int(image[0, 0, 0]) for images, _ in dataset.as_numpy_iterator() for image in images]
