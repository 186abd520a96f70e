"""TurboLoader's fused loader, which decodes only each crop's window, from a tar file."""

import itertools
import tarfile
from pathlib import Path

import turboloader

from benchmarks.contenders.feeding import Setup, checked
from benchmarks.timing import Work, cores
from benchmarks.workloads import Workload


def prepare(workload: Workload, scratch: Path) -> Setup:
    path = scratch / "photos.tar"
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT, dereference=True) as archive:
        for number, photo in enumerate(workload.files()):
            archive.add(photo, f"{number:05d}.jpg")

    def setup() -> Work:
        loader = turboloader.DataLoader(
            str(path),
            batch_size=workload.batch_size,
            num_workers=cores(),
            shuffle=True,
            image_size=workload.crop,
            output_format="pytorch",
            transform=turboloader.ImageNetNormalize(),
            train_aug=True,
        )
        batches = itertools.chain.from_iterable(itertools.repeat(loader))
        return lambda: checked(next(batches)[0], workload)

    return setup
