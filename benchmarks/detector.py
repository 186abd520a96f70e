"""Checks a real detector's boxes through this package against those through its own processor.

It runs DETR on each photo of a COCO annotation file, both ways. It needs torch, transformers, timm
and pycocotools, and downloads the model. Run it with KERAS_BACKEND=torch.

Each photo is resized to the size that the processor chooses, and the processor's boxes are cut at
the photo's border, as `invert` does. A difference is the most that one of a box's four numbers
differs from the processor's. As a control, the processor runs again with a tenth of its values
moved by 1 of 255, which is as much as the two resizes differ.

    KERAS_BACKEND=torch python benchmarks/detector.py annotations.json
"""

import argparse
import contextlib
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, DetrForObjectDetection

import keras_augment as ka

MODEL = "facebook/detr-resnet-50"
CONFIDENT = 0.9  # the score from which a box counts as a detection, and not as a guess
THEIRS = "The processor, before and after the model"
INVERT_ALONE = "The processor before the model, and `invert` after it"
NUDGED = "The processor, with a random tenth of its input's values moved by one level of 255"
OURS = "CocoSource and a pipeline before the model, and `invert` after it"


class Found(NamedTuple):
    """One photo's detections, with a row for each of the model's queries."""

    boxes: np.ndarray  # xywh, in the photo's pixels
    categories: np.ndarray  # COCO's own ids, or -1
    scores: np.ndarray


def pipeline_like(processor: Any, height: int, width: int) -> ka.Pipeline:
    """The processor's steps. It rounds a resized image to uint8, so this does too."""
    layers = [
        ka.Resize(height, width, antialias=True, output_dtype="uint8"),
        ka.Rescale(to=(0, 1)),
        ka.Normalize(mean=processor.image_mean, std=processor.image_std),
    ]
    return ka.Pipeline(layers, box_format="rel_center_xywh", output_format="channels_first")


def by_invert(pipeline: ka.Pipeline, outputs: Any, original_size: Any) -> Found:
    scores, labels = outputs.logits.softmax(-1)[..., :-1].max(-1)  # the last class is "no object"
    found = pipeline.invert(
        {"bounding_boxes": {"boxes": outputs.pred_boxes, "labels": labels}},
        original_size=[original_size],
        training=False,
        box_format="xywh",
    )["bounding_boxes"]
    return Found(found["boxes"][0], found["labels"][0], scores[0].numpy())


def by_processor(processor: Any, outputs: Any, photo: Image.Image) -> Found:
    (found,) = processor.post_process_object_detection(outputs, 0.0, [photo.size[::-1]])
    corners = found["boxes"].numpy().clip(0, photo.size * 2)  # as `invert` does
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    return Found(boxes, found["labels"].numpy(), found["scores"].numpy())


def nudged(processor: Any, pixels: torch.Tensor) -> torch.Tensor:
    """A control, which shows how far the model moves its boxes for a difference in rounding."""
    levels = np.random.default_rng(0).choice([-1, 0, 1], pixels.shape, p=[0.05, 0.9, 0.05])
    return pixels + torch.tensor(levels / 255 / np.reshape(processor.image_std, (3, 1, 1))).float()


@torch.no_grad()
def detect(source: ka.CocoSource, paths: dict[int, Path]) -> dict[str, dict[int, Found]]:
    """The detections by each way, and by each photo's id."""
    processor = AutoImageProcessor.from_pretrained(MODEL)
    model = DetrForObjectDetection.from_pretrained(MODEL).eval()
    found: dict[str, dict[int, Found]] = {THEIRS: {}, INVERT_ALONE: {}, OURS: {}, NUDGED: {}}
    for position, record in enumerate(source.examples()):
        image_id = int(record["image_ids"])
        photo = Image.open(paths[image_id]).convert("RGB")
        inputs = processor(images=photo, return_tensors="pt")
        # The processor rounds the longer side down, and `shorter_side` would round it to nearest.
        pipeline = pipeline_like(processor, *inputs["pixel_values"].shape[2:])
        image, size = source.examples(pipeline, training=False, y="original_sizes")[position]
        theirs, ours = model(**inputs), model(pixel_values=torch.as_tensor(image)[None])
        found[THEIRS][image_id] = by_processor(processor, theirs, photo)
        found[INVERT_ALONE][image_id] = by_invert(pipeline, theirs, size)
        found[OURS][image_id] = by_invert(pipeline, ours, size)
        outputs = model(pixel_values=nudged(processor, inputs["pixel_values"]))
        found[NUDGED][image_id] = by_processor(processor, outputs, photo)
    return found


def print_differences(found: dict[int, Found], reference: dict[int, Found]) -> None:
    """A box's difference is the largest among its four numbers."""
    gaps = np.concatenate([abs(found[i].boxes - reference[i].boxes).max(axis=1) for i in reference])
    scores = np.concatenate([own.scores for own in reference.values()])
    for least in (0, CONFIDENT):
        own = gaps[scores >= least]
        print(
            f"  {len(own)} boxes with a score from {least} differ by a median of "
            f"{np.median(own):.4f} pixels, and at most {own.max():.4f}"
        )


def average_precision(truth: COCO, found: dict[int, Found]) -> float:
    results = [
        {"image_id": image_id, "category_id": int(category), "bbox": box.tolist(), "score": score}
        for image_id, own in found.items()
        for box, category, score in zip(*own, strict=True)
        if category != -1
    ]
    truth.dataset.setdefault("info", {})  # which some versions of loadRes insist on
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[0])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("annotations", type=Path, help="a COCO annotation file")
    parser.add_argument("--images", type=Path, help="the photos' folder, if not below the file's")
    given = parser.parse_args()
    truth, source = COCO(given.annotations), ka.CocoSource(given.annotations, images=given.images)
    files = {path.name: path for path in (given.images or given.annotations.parent).rglob("*")}
    paths = {id_: files[Path(image["file_name"]).name] for id_, image in truth.imgs.items()}
    ways = detect(source, paths)
    for way, found in ways.items():
        print(f"{way}: AP {average_precision(truth, found):.4f} on {len(found)} photos")
        if way != THEIRS:
            print_differences(found, ways[THEIRS])


if __name__ == "__main__":
    main()
