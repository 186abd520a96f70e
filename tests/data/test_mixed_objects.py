"""Datasets whose pipelines crop by their objects or mix them."""

from functools import partial

import numpy as np
import pytest

import keras_augment as ka
from tests.data import annotated
from tests.helpers import close, equal

KEYS = ["bounding_boxes", "instance_masks", "keypoints", "iscrowd"]


@pytest.fixture
def source(tmp_path):
    return ka.CocoSource(annotated.write_coco(tmp_path))


def first(source, augment, **options):
    return next(source.dataset(3, augment, seed=0, shuffle=False, **options).as_numpy_iterator())


@pytest.mark.slow
def test_every_target_keeps_the_slots_of_the_boxes(source):
    layers = [ka.Letterbox(48, 48), ka.CopyPaste(share=1), ka.Mosaic(center=0.5)]
    _, y = first(source, ka.Pipeline(layers), training=True, y=KEYS, max_boxes=10)
    labels, boxes = y["bounding_boxes"]["labels"], y["bounding_boxes"]["boxes"]
    assert labels.shape == y["iscrowd"].shape == y["keypoints"].shape[:2] == (3, 80)
    equal(y["instance_masks"].any((2, 3)), labels >= 0)
    # The first mosaic shows a (with b's object), b, c (with a's, but not the crowd), and a again.
    assert labels[0][labels[0] >= 0].tolist() == [1, 0, 0, 0, 1, 1, 0, 0]
    assert y["iscrowd"][0][labels[0] >= 0].tolist() == [0, 1, 0, 0, 0, 0, 1, 0]
    for mask, box in zip(y["instance_masks"][labels >= 0], boxes[labels >= 0], strict=True):
        rows, columns = np.nonzero(mask)
        close(box, np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]), 1.6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "mixer", [partial(ka.MixUp, alpha=32), ka.CutMix, partial(ka.CopyPaste, share=1)]
)
def test_a_preview_shows_the_targets_that_the_pipeline_can_carry(mixer, source, in_worker):
    def picture(p):
        return np.asarray(
            ka.preview(source, ka.Pipeline([ka.Letterbox(24, 24), mixer(p=p)]), variants=1)
        )

    assert (picture(1) != picture(0)).mean() > 0.01


@pytest.mark.slow
def test_the_kernel_crops_by_the_boxes_as_the_definition_does(source, request):
    def batch():
        augment = ka.Pipeline([ka.RandomIoUCrop(16, 16, min_iou=0.2), ka.RandomFlip()])
        return first(source, augment, training=True, y=["bounding_boxes", "segmentation_masks"])

    found = batch()
    request.getfixturevalue("without_kernel")
    close(found, batch(), 0.02)
    assert (found[1]["bounding_boxes"]["labels"][:2] >= 0).any(1).all()
    whole = ka.Resize(16, 16)(annotated.pixels_of("a"))
    assert np.abs(found[0][0] - whole).mean() > 10


def test_predictions_on_letterboxes_go_back_to_each_photos_pixels(source):
    augment = ka.recipes.yolo(32)
    keys = ["bounding_boxes", "original_sizes"]
    _, y = next(iter(source.dataset(3, augment, training=False, y=keys)))
    back = augment.invert(y, original_size=y["original_sizes"], training=False)["bounding_boxes"]
    right = [annotated.box_of(polygon) for _, _, polygon in annotated.OBJECTS]
    close(back["boxes"][back["labels"] >= 0], np.array(right))
