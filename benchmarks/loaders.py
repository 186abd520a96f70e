"""Times a torch DataLoader with a worker for each core, which sends its batches to this process.

Run it with KERAS_BACKEND=torch. The workload "files" goes from class folders of `--photos` to
channels-first float32 batches of 64, with a random resized crop to 224, a flip and normalizing. It
was measured without TensorFlow installed. The other workloads start from images in memory.
"""

import argparse
import importlib.util
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import keras_augment as ka
from benchmarks import timing
from benchmarks.contenders import ours
from benchmarks.contenders.feeding import checked
from benchmarks.workloads import Workload

_ENDLESS = 10**7  # images
_FILE_BATCH = 64


class Images:
    """A workload's images over and over, each put through `transform`."""

    def __init__(self, workload: Workload, transform: Callable[[Any], Any] = np.asarray) -> None:
        self.images, self.transform = workload.images(), transform

    def __len__(self) -> int:
        return _ENDLESS

    def __getitem__(self, index: int) -> Any:
        return self.transform(self.images[index % len(self.images)])


def _collated(augment: Any, images: list[np.ndarray]) -> Any:
    return torch.as_tensor(augment(np.stack(images)))


def _albumentations(augment: Any, image: np.ndarray) -> Any:
    return augment(image=image)["image"].astype("float32", copy=False)


def _loading(workload: Workload, images: Images, **options: Any) -> timing.Work:
    options |= {"batch_size": workload.batch_size, "num_workers": timing.cores()}
    batches = iter(torch.utils.data.DataLoader(images, **options))
    return lambda: checked(next(batches), workload)


def contenders(workload: Workload) -> dict[str, Callable[[], timing.Work]]:
    augment, load = ours.pipeline(workload.name), partial(_loading, workload)
    found: dict[str, Callable[[], timing.Work]] = {
        "each batch": partial(load, Images(workload), collate_fn=partial(_collated, augment)),
        "each image": partial(load, Images(workload, augment)),
    }
    if importlib.util.find_spec("albumentations"):
        from benchmarks.contenders.albumentations_ import pipeline

        theirs = partial(_albumentations, pipeline(workload))
        found["albumentations"] = partial(load, Images(workload, theirs))
    return found


class _Decoded:
    """JPEG files through OpenCV and albumentations, as its manual has it."""

    def __init__(self, files: list[Path]) -> None:
        import albumentations as A
        import cv2

        cv2.setNumThreads(0)
        crop = A.RandomResizedCrop((224, 224), area_for_downscale="image")
        self.augment = A.Compose([crop, A.HorizontalFlip(), A.Normalize(), A.ToTensorV2()])
        self.files, self.read = files, partial(cv2.imread, flags=cv2.IMREAD_COLOR_RGB)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        return self.augment(image=self.read(str(self.files[index])))["image"], 0


def _reading(data: Any, **options: Any) -> timing.Work:
    sampler = torch.utils.data.RandomSampler(data, num_samples=_ENDLESS)
    options |= {"sampler": sampler, "num_workers": timing.cores()}
    batches = iter(torch.utils.data.DataLoader(data, _FILE_BATCH, **options))

    def work() -> int:
        images, _ = next(batches)
        assert (images.shape[1:], images.dtype) == ((3, 224, 224), torch.float32)
        return len(images)

    return work


def from_files(photos: list[Path], folder: Path) -> dict[str, Callable[[], timing.Work]]:
    """ImageNet's recipe, from class folders of JPEGs to channels-first batches."""
    for number, photo in enumerate(photos):
        (folder / str(number % 2)).mkdir(exist_ok=True)
        shutil.copy(photo, folder / str(number % 2))
    augment = ka.recipes.imagenet(output_format="channels_first")
    examples = ka.ImageFolderSource(folder).examples(augment, training=True)
    found: dict[str, Callable[[], timing.Work]] = {
        "examples": partial(_reading, examples, collate_fn=examples.collate)
    }
    if importlib.util.find_spec("torchvision"):
        from torchvision import datasets, transforms

        steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
        normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        theirs = transforms.Compose([*steps, transforms.ToTensor(), normalize])
        found["torchvision"] = partial(_reading, datasets.ImageFolder(folder, theirs))
    if importlib.util.find_spec("albumentations"):
        found["albumentations"] = partial(_reading, _Decoded(sorted(folder.glob("*/*"))))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workloads", nargs="+", default=["small", "colour", "full", "modern", "files"]
    )
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs; default: noise")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each round")
    parser.add_argument("--output", type=Path, default=Path("benchmark_output/loaders.json"))
    given = parser.parse_args()
    photos = sorted(given.photos.iterdir()) if given.photos else []
    results = {}
    for name in given.workloads:
        if name == "files" and not photos:
            print("files: pass --photos to time reading JPEG files")
            continue
        with tempfile.TemporaryDirectory() as folder:
            is_files = name == "files"
            makers = (
                from_files(photos, Path(folder)) if is_files else contenders(Workload(name, photos))
            )
            timings = timing.measure(list(makers.values()), given.rounds, given.seconds)
        results[name] = {title: vars(each) for title, each in zip(makers, timings, strict=True)}
        print(name, *(f"{t}: {each}" for t, each in zip(makers, timings, strict=True)), sep="\n  ")
    timing.save(results, given.output)


if __name__ == "__main__":
    main()
