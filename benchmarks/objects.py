"""Made-up objects for the photos of a workload, as many and as large as COCO's."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

CLASSES = 80
_MEAN_COUNT, _MOST, _POINTS = 7, 60, 28


class Scene(NamedTuple):
    """A photo and its objects."""

    path: Path
    size: tuple[int, int]  # width and height
    polygons: np.ndarray  # (objects, points, 2)
    boxes: np.ndarray  # xyxy
    labels: np.ndarray


def scenes(files: Sequence[Path]) -> list[Scene]:
    """Seven polygons an image on average, and sixty in the first."""
    rng, found = np.random.default_rng(0), list[Scene]()
    circle = np.exp(np.linspace(0, 2j * np.pi, _POINTS, endpoint=False))
    for path in files:
        with Image.open(path) as photo:
            size = photo.size
        count = min(rng.geometric(1 / _MEAN_COUNT), _MOST) if found else _MOST
        radii = min(size) * rng.uniform(0.02, 0.25, (count, 1))
        centres = rng.uniform(radii, size - radii)
        outlines = radii * rng.uniform(0.7, 1, (count, _POINTS)) * circle
        polygons = (centres[:, None] + np.stack([outlines.real, outlines.imag], 2)).round(2)
        boxes = np.hstack([polygons.min(1), polygons.max(1)])
        found.append(Scene(path, size, polygons, boxes, rng.integers(CLASSES, size=count)))
    return found


def _copy_photos(found: Sequence[Scene], folder: Path) -> None:
    (folder / "images").mkdir()
    for number, scene in enumerate(found):
        shutil.copy(scene.path, folder / f"images/{number}.jpg")


def as_coco(found: Sequence[Scene], folder: Path) -> Path:
    _copy_photos(found, folder)
    annotations = [
        {
            "image_id": number,
            "category_id": int(label),
            "bbox": [*box[:2], *(box[2:] - box[:2])],
            "segmentation": [polygon.ravel().tolist()],
        }
        for number, scene in enumerate(found)
        for polygon, box, label in zip(scene.polygons, scene.boxes, scene.labels, strict=True)
    ]
    content = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(len(found))],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(CLASSES)],
        "annotations": annotations,
    }
    (folder / "instances.json").write_text(json.dumps(content))
    return folder / "instances.json"


def as_yolo(found: Sequence[Scene], folder: Path) -> Path:
    """Returns the folder of the images. Their label files hold boxes."""
    _copy_photos(found, folder)
    (folder / "labels").mkdir()
    for number, scene in enumerate(found):
        starts, ends = scene.boxes[:, :2] / scene.size, scene.boxes[:, 2:] / scene.size
        rows = np.column_stack([scene.labels, (starts + ends) / 2, ends - starts])
        np.savetxt(folder / f"labels/{number}.txt", rows, "%g")
    return folder / "images"
