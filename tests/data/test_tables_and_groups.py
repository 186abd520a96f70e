"""Rows reach the right images, where a table, a frame or a zip could pair them with others."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import keras_augment as ka
from keras_augment.cli.main import main
from tests.data.files import flat, numbered, peek, save, write
from tests.data.shards import noise, numbered_parquet, numbered_tar

pytestmark = pytest.mark.filterwarnings("ignore:.*(no row for|no LabelMe file)", "ignore:Skipping")


@pytest.fixture
def frame(tmp_path):
    paths = [str(save(tmp_path / f"imgs/{n}.png", noise(6, (40, 60))[n])) for n in range(6)]
    return pd.DataFrame({"path": paths, "patient": list("aabbcc")})


def test_a_new_index_on_a_feature_does_not_stand_for_the_frames_rows(frame):
    shuffled = frame.iloc[[4, 0, 3, 1, 5, 2]]
    source = ka.ImageFolderSource(list(shuffled.path), features={"n": pd.Series(range(6))})
    with pytest.raises(ValueError, match="its rows were reordered"):
        source.folds(3, groups=shuffled.patient)


def test_a_plain_count_is_in_doubt_for_records_that_were_reordered(frame):
    source = ka.ImageFolderSource(frame.path).subset([5, 4, 3, 2, 1, 0])
    with pytest.raises(ValueError, match="the records were reordered"):
        source.subset(pd.Series(source.names).str.endswith("0.png"))


def test_a_frame_of_boxes_is_split_by_its_own_column(frame):
    boxes = pd.concat([frame, frame]).assign(xmin=1, ymin=1, xmax=9, ymax=9, label="x")
    boxes = boxes.sample(frac=1, random_state=0)
    source = ka.BoxTableSource(boxes)
    held = [
        sorted(name[-5] for name in part.names) for _, part in source.folds(3, groups=boxes.patient)
    ]
    assert sorted(held) == [["0", "1"], ["2", "3"], ["4", "5"]]
    with pytest.raises(ValueError, match="The rows of .* differ in `groups`"):
        source.folds(3, groups=pd.Series(range(12), boxes.index))


@pytest.mark.parametrize(
    ("titles", "cells", "error"),
    [
        ("width,height,x,y,x2,y2", "60,40,1,2,9,9", None),
        ("width,height,xmin,ymin,dx,dy", "60,40,1,2,8,7", None),
        ("w,h,cx,cy,bw,bh", "60,40,5,5.5,8,7", None),
        ("xmin,ymin,xmax,ymax,rotation", '1,2,9,9,"0,0"', None),
        ("width,height,bbox,cx,cy", '60,40,"[1,2,8,7]",5,5.5', "does not say what the numbers"),
        ("width,height,xmin,ymin,a,b", "60,40,1,2,8,7", "hold those of the images"),
    ],
)
def test_the_images_size_is_not_taken_for_the_boxes(frame, tmp_path, titles, cells, error):
    (table := tmp_path / "boxes.csv").write_text(f"image,class,{titles}\n0.png,x,{cells}\n")
    if error:
        with pytest.raises(ValueError, match=error):
            ka.BoxTableSource(table)
    else:
        (record,) = peek(ka.BoxTableSource(table))
        assert record["bounding_boxes"]["boxes"].tolist() == [[1, 2, 9, 9]]


@pytest.mark.parametrize("name", ["1.png", "/old/train/1.png"])
def test_a_missing_image_is_not_replaced_by_another_splits(tmp_path, name):
    for image in ("train/0.png", "test/1.png"):
        save(tmp_path / image, flat(0))
    (tmp_path / "train.csv").write_text(f"image,xmin,ymin,xmax,ymax\n0.png,1,1,3,3\n{name},1,1,3,3")
    with pytest.raises(ValueError, match="line 3: there is no image"):
        ka.BoxTableSource(tmp_path / "train.csv")


def test_a_training_table_of_something_else_gives_no_classes(frame, tmp_path):
    (tmp_path / "train.csv").write_text("image,patient,age\n0.png,P0,50\n")
    (tmp_path / "boxes.csv").write_text("image,class,xmin,ymin,xmax,ymax\n0.png,cyst,1,1,3,3\n")
    assert ka.BoxTableSource(tmp_path / "boxes.csv").class_names == ["cyst"]


def test_a_frames_paths_may_run_through_a_zip(frame, tmp_path):
    shutil.make_archive(str(tmp_path / "imgs"), "zip", tmp_path, "imgs")
    zipped = frame.assign(path=frame.path.str.replace("imgs", "imgs.zip/imgs"))
    boxes = zipped[["path"]].assign(xmin=1, ymin=1, xmax=9, ymax=9)
    np.testing.assert_array_equal(
        peek(ka.BoxTableSource(boxes))[2]["images"], noise(6, (40, 60))[2]
    )


def labelme(path, label):
    shape = {"label": label, "points": [[0, 0], [3, 3]], "shape_type": "rectangle"}
    path.with_suffix(".json").write_text(json.dumps({"shapes": [shape], "imagePath": path.name}))


def test_labelme_in_a_zip_with_a_top_folder_is_read_as_that_folder(tmp_path):
    labelme(save(tmp_path / "set/a.png", flat(0)), "ant")
    (tmp_path / "set/labels.txt").write_text("zebra\nant\n")
    source = ka.LabelMeSource(shutil.make_archive(str(tmp_path / "set"), "zip", tmp_path, "set"))
    assert (source.class_names, source.names) == (["zebra", "ant"], ["a.png"])


def test_labelme_does_not_take_an_image_from_another_folder(tmp_path):
    for image in ("day1/1.png", "day1/2.png", "day2/1.png"):
        labelme(save(tmp_path / image, flat(0)), image[:4])
    (tmp_path / "day1/1.png").unlink()
    source = ka.LabelMeSource(tmp_path, on_error="skip")
    assert source.names == ["day1/2.png", "day2/1.png"] and source.verify()[0].file.endswith(
        "day1/1.json"
    )
    assert [record["bounding_boxes"]["labels"].tolist() for record in peek(source)] == [[0], [1]]


def test_the_command_line_is_not_misled_by_what_lies_beside_the_data(tmp_path, capsys):
    write(tmp_path / "records/a.tfrecord", numbered(2))
    numbered_tar(tmp_path / "records/photos.tar.gz", [1])
    numbered_tar(tmp_path / "img2dataset/00000.tar", [1])
    numbered_parquet(tmp_path / "img2dataset/00000.parquet", [1])
    save(tmp_path / "classes/b/0.png", flat(0))
    labelme(save(tmp_path / "classes/a/0.png", flat(0)), "x")
    (tmp_path / "classes/b.txt").write_text("image,a,b,c,d\nb/0.png,1,1,3,3\n")
    for files, source in {
        "records": "TFRecordSource",
        "img2dataset": "WebDatasetSource",
        "classes": "ImageFolderSource",
        "classes/b.txt --box-format xyxy --box-columns a b c d": "BoxTableSource",
    }.items():
        assert main(["inspect", "--json", *f"{tmp_path}/{files}".split()]) == 0
        assert json.loads(capsys.readouterr().out)["python"].startswith(f"ka.{source}(")
