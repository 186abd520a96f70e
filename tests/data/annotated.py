"""One small set of objects, written in each of the three formats."""

import json

import numpy as np
from pycocotools import mask as coco

from tests.data.files import save
from tests.helpers import smooth

SIZES = {"a": (40, 60), "b": (50, 30), "c": (24, 24)}  # c has no objects
CLASSES = ["cat", "dog"]
# The image, the label and a polygon, whose bounds are the box.
OBJECTS = [
    ("a", 1, [6, 4, 30, 8, 24, 32]),
    ("a", 0, [18, 10, 54, 10, 54, 36, 18, 36]),
    ("b", 0, [3, 5, 27, 25, 3, 45]),
]


def box_of(polygon):
    return [min(polygon[::2]), min(polygon[1::2]), max(polygon[::2]), max(polygon[1::2])]


def mask_of(name, polygon):
    return coco.decode(coco.frPyObjects([polygon], *SIZES[name]))[..., 0]


def pixels_of(name):
    return smooth(1, *SIZES[name], seed=ord(name))[0]


def expected(name):
    own = [(label, polygon) for image, label, polygon in OBJECTS if image == name]
    masks = np.array([mask_of(name, p) for _, p in own], "uint8").reshape(-1, *SIZES[name])
    classes = np.zeros((*SIZES[name], 1), "uint8")
    for (label, _), mask in zip(own, masks, strict=True):
        classes[mask > 0] = label + 1
    boxes = np.reshape([box_of(polygon) for _, polygon in own], (-1, 4))
    return {
        "images": pixels_of(name),
        "bounding_boxes": {"boxes": boxes, "labels": np.array([label for label, _ in own])},
        "instance_masks": masks,
        "segmentation_masks": classes,
    }


def save_images(folder):
    for name in SIZES:
        save(folder / f"{name}.png", pixels_of(name))


def coco_content():
    ids = {name: 10 + number for number, name in enumerate(SIZES)}
    annotations = []
    for number, (name, label, polygon) in enumerate(OBJECTS, start=1):
        left, top, right, bottom = box_of(polygon)
        annotations.append(
            {
                "id": number,
                "image_id": ids[name],
                "category_id": [3, 17][label],
                "bbox": [left, top, right - left, bottom - top],
                "segmentation": [list(polygon)],
                "iscrowd": int(number == 2),
                "keypoints": [left, top, 2, right, top, 1, 0, 0, 0],
            }
        )
    points = {"keypoints": ["left_ear", "right_ear", "tail"]}
    return {
        "images": [
            {"id": ids[name], "file_name": f"{name}.png", "height": height, "width": width}
            for name, (height, width) in SIZES.items()
        ],
        "annotations": annotations,
        "categories": [{"id": 17, "name": "dog", **points}, {"id": 3, "name": "cat", **points}],
    }


def write_coco(folder, content=None):
    save_images(folder / "val2017")
    (folder / "annotations").mkdir(exist_ok=True)
    path = folder / "annotations/instances_val2017.json"
    path.write_text(json.dumps(content or coco_content()))
    return path


def write_yolo(folder):
    save_images(folder / "images/train")
    (folder / "labels/train").mkdir(parents=True)
    for name, label, polygon in OBJECTS:
        fractions = (np.reshape(polygon, (-1, 2)) / SIZES[name][::-1]).ravel()
        with open(folder / f"labels/train/{name}.txt", "a") as file:
            print(label, *fractions.tolist(), file=file)
    (folder / "data.yaml").write_text("train: images/train\nnames:\n  0: cat\n  1: dog\n")
    return folder / "data.yaml"


def voc_text(name, size, objects):
    tags = ("xmin", "ymin", "xmax", "ymax")
    parts = (
        f"<object><name>{label}</name><difficult>{int(number == 1)}</difficult><bndbox>"
        + "".join(f"<{tag}>{side}</{tag}>" for tag, side in zip(tags, box, strict=True))
        + "</bndbox></object>"
        for number, (label, box) in enumerate(objects)
    )
    sides = f"<size><height>{size[0]}</height><width>{size[1]}</width></size>"
    return f"<annotation><filename>{name}.png</filename>{sides}{''.join(parts)}</annotation>"


def write_voc(folder, masks=True):
    save_images(folder / "JPEGImages")
    (folder / "Annotations").mkdir()
    (folder / "ImageSets/Main").mkdir(parents=True)
    (folder / "ImageSets/Main/val.txt").write_text("b\nc\n")
    for name, size in SIZES.items():
        own = [(CLASSES[label], box_of(p)) for image, label, p in OBJECTS if image == name]
        (folder / f"Annotations/{name}.xml").write_text(voc_text(name, size, own))
        if masks:
            right = expected(name)
            numbers = np.arange(1, len(own) + 1, dtype="uint8")[:, None, None]
            objects = (right["instance_masks"] * numbers).max(axis=0, initial=0)
            save(folder / f"SegmentationObject/{name}.png", objects)
            save(folder / f"SegmentationClass/{name}.png", right["segmentation_masks"])
    return folder
