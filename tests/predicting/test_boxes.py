"""Predicted boxes come back in the format that is asked for, and make a COCO results file."""

import json
import re

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import keras_augment as ka
from tests.data import annotated
from tests.helpers import ROOT, close

# A box from (20, 10) to (100, 40) in a photo of 50x200.
FORMS = {
    "xyxy": [20, 10, 100, 40],
    "xywh": [20, 10, 80, 30],
    "rel_yxyx": [0.2, 0.1, 0.8, 0.5],
    "rel_center_xywh": [0.3, 0.5, 0.4, 0.6],
}
LETTERBOXED = [0.3, 0.5, 0.4, 0.15]  # in a square, as rel_center_xywh


def inverted(pipeline, box, **options):
    found = {"boxes": np.float32([[box, box]] * 2), "labels": np.int32([[1, -1]] * 2)}
    return pipeline.invert({"bounding_boxes": found}, training=False, **options)["bounding_boxes"]


@pytest.mark.every_backend
@pytest.mark.parametrize("box_format", [*FORMS, None])
def test_boxes_come_out_in_the_format_that_is_asked_for(box_format):
    pipeline = ka.Pipeline([ka.Letterbox(64, 64)], box_format="rel_center_xywh")
    box, unused = FORMS[box_format or "rel_center_xywh"], [0] * 4
    one = inverted(pipeline, LETTERBOXED, original_size=(50, 200), box_format=box_format)
    close(one["boxes"], np.array([[box, unused]] * 2))
    sizes = [(50, 200), (100, 400)]
    each = inverted(pipeline, LETTERBOXED, original_size=sizes, box_format=box_format)
    doubled = np.multiply(box, 2 if box_format in ("xyxy", "xywh") else 1)
    close(each["boxes"], np.array([[box, unused], [doubled, unused]]))
    assert each["labels"].tolist() == [[1, -1]] * 2


def test_a_pipeline_that_moves_nothing_converts_too():
    found = inverted(ka.Pipeline([]), FORMS["xyxy"], original_size=(50, 200), box_format="xywh")
    close(found["boxes"][0, 0], np.array(FORMS["xywh"]))


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match="`box_format` must be one of 'xyxy'"):
        inverted(ka.Pipeline([]), FORMS["xyxy"], original_size=(50, 200), box_format="coco")


def test_the_manuals_results_file_scores_true_boxes_as_perfect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = annotated.coco_content()
    for annotation in content["annotations"]:
        annotation.update(iscrowd=0, area=np.prod(annotation["bbox"][2:]).item())
    truth = COCO(annotated.write_coco(tmp_path / "coco", content))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/predicting.md").read_text(), re.S)
    (code,) = (block for block in blocks if "results.json" in block)
    exec(code, {"ka": ka, "np": np})
    results = json.loads((tmp_path / "results.json").read_text())
    right = [annotation["bbox"] for annotation in content["annotations"]]
    close(np.array([result["bbox"] for result in results]), np.array(right))
    evaluation = COCOeval(truth, truth.loadRes("results.json"), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_the_rules_for_training_targets_leave_predictions_alone():
    augment = ka.Pipeline([ka.RandomFlip(p=1)], min_box_size=4, boxes_from_masks=True)
    masks = np.zeros((1, 2, 20, 20), "uint8")
    masks[..., 8:12, 8:12] = 1
    boxes = {"boxes": np.float32([[[2, 2, 16, 16], [1, 1, 3, 3]]]), "labels": np.int32([[0, 1]])}
    found = {"bounding_boxes": boxes, "instance_masks": masks}
    back = augment.invert(found, key=0, original_size=(20, 20))["bounding_boxes"]
    close(back["boxes"], np.array([[[4, 2, 18, 16], [17, 1, 19, 3]]]))


def test_fractions_and_rows_of_different_lengths_are_refused():
    letterbox = ka.Pipeline([ka.Letterbox(64, 64)])
    with pytest.raises(ValueError, match="give the pipeline box_format='rel_xyxy'"):
        inverted(letterbox, [0.1, 0.2, 0.5, 0.6], original_size=(50, 200), box_format="rel_xyxy")
    found = {"boxes": [np.ones((n, 4)) * 9 for n in (1, 2)], "labels": [[0], [0, 1]]}
    with pytest.raises(ValueError, match="pad them all to one length"):
        letterbox.invert({"bounding_boxes": found}, original_size=(50, 200), training=False)
