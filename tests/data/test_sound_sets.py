"""Labels and splits come out right in the less usual sets, and sound ones are not refused."""

import numpy as np
import pandas as pd
import pytest

import keras_augment as ka
from tests.data.files import pack, peek, save
from tests.helpers import noise


def saved(folder, names):
    for number, name in enumerate(names):
        save(folder / name, noise(4, 4, 3, seed=number))
    return [folder / name for name in names]


def labelled(folder, labels, header="file,label", table="labels.csv", **options):
    names = [f"{number}.png" for number in range(len(labels))]
    saved(folder / "images", names)
    rows = (f"{name},{label}" for name, label in zip(names, labels, strict=True))
    (folder / table).write_text("\n".join([header, *rows]))
    return ka.ImageFolderSource(folder / "images", labels=folder / table, **options)


def held_out(source):
    return {record["images"].tobytes() for record in peek(source.holdout(0.25)[1], 99)}


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_stray_label_or_a_mixed_end_does_not_hide_that_records_are_sorted(tmp_path, compression):
    labels = np.r_[np.arange(400) // 100, np.arange(40) % 4]
    labels[2] = 3
    data = np.zeros((440, 1, 1, 3), "uint8"), labels
    assert pack(data, tmp_path / "a", encoding="raw", compression=compression)._index.seems_sorted()


def test_records_without_names_keep_their_side_when_the_set_is_written_anew(tmp_path):
    images = noise(41, 4, 4, 3)
    before = held_out(source := pack(images[1:], tmp_path / "a/set"))
    assert (
        len(before - held_out(pack(images, tmp_path / "b/set", num_shards=4, encoding="raw"))) < 2
    )
    assert source.cached(resize=2).holdout(0.25)[1].names == source.holdout(0.25)[1].names


def test_a_folder_and_a_list_of_its_files_are_split_alike(tmp_path):
    paths = saved(tmp_path, [f"{kind}/{number}.png" for kind in "ab" for number in range(12)])
    listed = ka.ImageFolderSource(paths, labels=[path.parent.name for path in paths])
    assert held_out(listed) == held_out(ka.ImageFolderSource(tmp_path))


def test_versions_of_an_image_stay_together_across_folders(tmp_path):
    saved(tmp_path, [f"{kind}/x{n}_png.rf.{kind}0.png" for kind in "ab" for n in range(8)])
    parts = ka.ImageFolderSource(tmp_path).holdout(0.5)
    assert not set.intersection(*({name[2:4] for name in part.names} for part in parts))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["cat", "dog", "NaN"], "2.png, which marks a missing"),
        (["\"['a', 'b']\"", "['b']"], "multi_label"),
        (["a+b", "b+c", "a"], "multi_label"),
        (["a/b", "b/c", "a"], "multi_label"),
    ],
)
def test_labels_that_are_no_names_of_classes_are_refused(tmp_path, labels, message):
    with pytest.raises(ValueError, match=message):
        labelled(tmp_path, labels)


def test_sound_tables_are_not_taken_for_tags_or_boxes(tmp_path):
    grid = [
        f"{state} {fruit}" for state in ("fresh", "rotten") for fruit in ("apple", "fig", "pear")
    ]
    assert labelled(tmp_path / "a", grid).class_names == grid
    rows = ["cat,3,4,50,60", "dog,5,6,70,80"]
    assert labelled(tmp_path / "b", rows, "file,label,x,y,age,weight").class_names == ["cat", "dog"]


def test_any_split_takes_its_classes_from_the_training_split_beside_it(tmp_path):
    saved(tmp_path, ["train/a/0.png", "train/b/0.png", "train/c/0.png", "holdout/c/0.png"])
    assert peek(ka.ImageFolderSource(tmp_path / "holdout"))[0]["labels"] == 2
    (tmp_path / "train.csv").write_text("file,label\n7.png,a\n8.png,b\n9.png,c")
    assert peek(labelled(tmp_path, ["c"], table="val_labels.csv"))[0]["labels"] == 2


def test_truth_values_follow_the_rows_of_the_frame(tmp_path):
    paths = saved(tmp_path, [f"{number}.png" for number in range(4)])
    frame = pd.DataFrame({"path": paths, "keep": [True, False, True, False]}).iloc[::-1]
    for keep in (frame.keep, frame.sort_values("keep").keep):
        assert ka.ImageFolderSource(frame.path).subset(keep).names == [str(paths[2]), str(paths[0])]
    with pytest.raises(ValueError, match="were reordered"):
        ka.ImageFolderSource(tmp_path).subset(frame.keep)


def test_a_second_experiment_on_fewer_classes_has_to_name_them(tmp_path):
    paths = saved(tmp_path, [f"{number}.png" for number in range(3)])
    ka.ImageFolderSource(paths, labels=list("abc"))
    with pytest.raises(ValueError, match="`class_names`"):  # it may be an evaluation on a part
        ka.ImageFolderSource(paths[1:], labels=list("bc"))
    source = ka.ImageFolderSource(paths[1:], labels=list("bc"), class_names=["b", "c"])
    assert [int(record["labels"]) for record in source.examples()] == [0, 1]
