import json
import re
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_augment as ka
from keras_augment.cli.main import main
from keras_augment.cli.opening import layout_of
from keras_augment.cli.options import parser
from tests.data import annotated, shards
from tests.data.files import labelled, offsets, peek, save, write
from tests.helpers import noise, python


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(10):
        save(
            Path("pets", "cat" if number < 4 else "dog", f"{number}.png"),
            noise(8, 8 + number % 2, 3, seed=number),
        )

    def call(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        return printed.err if status == 2 else printed.out

    return call


def test_help_imports_no_keras():
    script = Path(sys.executable).with_name("keras-augment")
    code = f"""
import runpy, sys
sys.argv = [{str(script)!r}, "pack", "--help"]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit:
    print({{"keras", "tensorflow", "numpy"}} & set(sys.modules))
"""
    printed = python("-c", code)
    assert "--overwrite" in printed and printed.strip().endswith("set()")


def test_pack_then_inspect(cli):
    assert "Wrote 10 records to 2 shard(s)" in cli("pack pets out/train --num-shards 2")
    facts = json.loads(cli("inspect out/train --json --verify"))
    assert facts["classes"] == [
        {"label": 0, "name": "cat", "count": 4},
        {"label": 1, "name": "dog", "count": 6},
    ]
    assert {(s["height"], s["width"], s["count"]) for s in facts["sizes"]} == {(8, 8, 5), (8, 9, 5)}
    assert (facts["features"]["image/encoded"], facts["problems"]) == ("bytes", [])
    assert eval(facts["python"]).num_records == facts["records"] == 10
    assert "ka.ImageFolderSource('pets')" in cli("inspect pets")


@pytest.mark.slow
def test_pack_with_a_holdout_writes_both_splits_or_neither(cli):
    assert "ka.TFRecordSource('out/pets-validation')" in cli("pack pets out/pets --holdout 0.3")
    train, held = (ka.TFRecordSource("out", split=name).names for name in ("train", "validation"))
    assert (len(train), len(held), len({*train, *held})) == (7, 3, 10)
    cli("pack pets new/validation")
    assert "exists" in cli("pack pets new/ --holdout 0.3", 2)
    assert not list(Path("new").glob("train*"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Coco", "Yolo", "Voc"])
def test_the_tools_recognize_annotated_sets(cli, kind):
    getattr(annotated, f"write_{kind.lower()}")(Path("set"))
    assert f"Reading ka.{kind}Source('set" in cli("pack set out/a")
    facts, packed = (json.loads(cli(f"inspect {name} --json")) for name in ("set", "out/a"))
    assert [(c["name"], c["count"]) for c in facts["box_classes"]] == [("cat", 2), ("dog", 1)]
    assert (packed["box_classes"], set(packed["outputs"])) == (
        facts["box_classes"],
        set(facts["outputs"]),
    )
    source = eval(facts["python"])
    cli("preview set --count 3")
    assert Image.open("preview.png").tobytes() == ka.preview(source, count=3).tobytes()


def line_for(command):
    given = parser().parse_args(command.split())
    return str(layout_of(getattr(given, "files", None) or [given.folder], given))


def test_sets_with_a_folder_for_each_split_keep_their_targets(cli):
    for split in ("train", "valid"):
        for kind in ("voc", "table", "darknet", "masks/{}/images", "masks/{}/masks"):
            save(
                Path(kind.format(split) if "{" in kind else f"{kind}/{split}", "a.png"), noise(4, 4)
            )
        Path(f"voc/{split}/a.xml").write_text("<annotation/>")
        Path(f"table/{split}/_classes.csv").write_text("filename, x, y\na.png, 1, 0")
        Path(f"darknet/{split}/a.txt").touch()
        Path(f"darknet/{split}/_darknet.labels").write_text("x")
    assert [
        line_for(f"pack {name} out --split val") for name in ("voc", "table", "darknet", "masks")
    ] == [
        "ka.VocSource('voc', split='val')",
        "ka.ImageFolderSource('table/valid', labels='table/valid/_classes.csv')",
        "ka.YoloSource('darknet/valid')",
        "ka.ImageFolderSource('masks/valid/images', masks='masks/valid/masks')",
    ]
    assert "has no split 'test'" in cli("pack masks out --split test", 2)
    assert "nor any other. Leave --split out" in cli("pack masks/train out --split test", 2)


def test_what_lies_among_class_folders_or_records_does_not_take_over(cli):
    Path("pets/metadata.csv").write_text("file_name,label\ncat/0.png,indoor")
    Path("pets/data.yaml").write_text("train: cat\nnames: [a]")
    write(Path("pets/old.tfrecord"), [{"image": bytes(48)}])
    assert line_for("pack pets out") == "ka.ImageFolderSource('pets')"
    Path("pets/instances.json").write_text(json.dumps(annotated.coco_content()))
    assert line_for("inspect pets") == "ka.TFRecordSource('pets')"
    Path("pets/cat/0.json").write_text("{}")
    with pytest.warns(UserWarning, match="0.json is in no layout that is known"):
        line_for("inspect pets/cat")


@pytest.mark.slow
def test_pack_keeps_the_features_that_it_was_not_told_of(cli):
    write(Path("a.tfrecord"), [{"image": Path("pets/cat/0.png").read_bytes(), "depth": [0.5, 1.5]}])
    cli("pack a.tfrecord out/a")
    assert peek(ka.TFRecordSource("out/a"))[0]["depth"].tolist() == [0.5, 1.5]


def test_escape_codes_and_line_breaks_are_printed_as_text(cli):
    record = {"image": Path("pets/cat/0.png").read_bytes(), "class": 0, "label": "é\x1b[2J\n\x9b"}
    write(Path("set/a.tfrecord"), [record | {"key\r": 1}])
    printed = cli("inspect set")
    assert r"0 é\x1b[2J\n\x9b" in printed and r"key\r" in printed
    Path("set/b\x1b.tfrecord").write_bytes(bytes(99))
    assert r"b\x1b.tfrecord" in cli("preview set", 2)


def test_flags_for_masks_and_tables(cli):
    save(Path("set/image/0.png"), noise(4, 4, 3))
    save(Path("set/label/0.png"), noise(4, 4) % 2 * 255)
    line = json.loads(cli("inspect set --mask-classes 0=0 255=1 --json"))["python"]
    assert (
        line == "ka.ImageFolderSource('set/image', masks='set/label', mask_classes={0: 0, 255: 1})"
    )
    Path("t.csv").write_text("id,a,b,c\n0,1,2,3")
    cli("pack set/image out --labels t.csv --name-column id --label-columns c 1")
    assert ka.TFRecordSource("out").class_names == ["c", "a"]


def test_a_repeated_label_column_takes_the_last(cli):
    Path("t.csv").write_text("id,a,b\ncat/0,1,2")
    table = "--labels t.csv --name-column id"
    cli(f"pack pets out {table} --label-column a --label-column b")
    assert [r["labels"].numpy().tolist() for r in ka.TFRecordSource("out").records()] == [2]
    assert "or --label-columns with a list" in cli(f"inspect pets {table}", 2)
    both = f"inspect pets {table} --label-columns a b --multi-label ;"
    assert "Received: --label-columns a b" in cli(both, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "pixel"), [("--image-key a --image-key b", [2]), ("--image-keys b a", [2, 1])]
)
def test_a_repeated_image_key_takes_the_last_and_the_plural_takes_all(cli, flags, pixel):
    write(Path("bands.tfrecord"), [{"a": [1.0] * 25, "b": [2.0] * 25}])
    assert "--image-keys a b." in cli("inspect bands.tfrecord", 2)
    cli(f"pack bands.tfrecord out {flags} --image-shape 5 5 {len(pixel)}")
    (record,) = ka.TFRecordSource("out").records()
    assert record["images"][0, 0].numpy().tolist() == pixel


def test_verify_names_damage_and_fails(cli):
    cli("pack pets train --resize 4 4 --encoding raw")
    shard = Path("train-00000-of-00001.tfrecord")
    shard.write_bytes(shard.read_bytes()[: offsets(shard)[7] + 20])
    assert f"{shard}, record 7: the file is truncated" in cli("inspect train --verify", 1)


@pytest.mark.slow
def test_a_shells_glob_neither_doubles_nor_hides_anything(cli):
    cli("pack pets out/train --num-shards 3")
    Path("out/labels.txt").write_text("cat")
    assert (
        json.loads(cli(f"inspect {' '.join(map(str, Path('out').iterdir()))} --json"))["records"]
        == 10
    )
    first, *others = sorted(Path("out").glob("*.tfrecord"))
    first.unlink()
    assert "this shard is missing" in cli(f"inspect {others[0]} {others[1]} --verify", 1)
    others[0].write_bytes(others[0].read_bytes()[:50])
    assert json.loads(cli(f"inspect {others[0]} --verify --json", 1))["problems"][0]["record"] == 0


def test_preview_with_a_recipe_or_a_saved_pipeline(cli):
    cli("preview pets -o a/one.png --recipe cifar --count 2 --variants 1")
    assert Image.open("a/one.png").width == 2 * 166 + 6
    pipeline = ka.Pipeline([ka.RandomBrightness(shift=0.3)], value_range=(0, 255))
    keras.Sequential([keras.Input((8, 8, 3)), pipeline, keras.layers.Dense(1)]).save("m.keras")
    Path("p.json").write_text(json.dumps(keras.saving.serialize_keras_object(pipeline)))
    expected = ka.preview(ka.ImageFolderSource("pets"), pipeline, count=1).tobytes()
    for saved in ("m.keras", "p.json"):
        cli(f"preview pets --pipeline {saved} --count 1")
        assert Image.open("preview.png").tobytes() == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect nowhere", "No TFRecord file matches 'nowhere'"),
        ("inspect raw.tfrecord", "Pass --image-shape HEIGHT WIDTH CHANNELS.*'image' \\(bytes\\)"),
        ("inspect pets --image-key a", "--image-key does not apply.*ImageFolderSource"),
        ("inspect pets --image-keys a b", "--image-keys does not apply"),
        ("pack nowhere out", "There is no folder nowhere"),
        ("pack pets old", "exists.*--overwrite"),
        ("pack pets new --num-shards 0", "--num-shards must be an integer of at least 1"),
        ("preview pets --recipe cifar10", "one of 'celeba', 'cifar'"),
        ("preview pets --pipeline raw.tfrecord", "not a .keras model or a layer config"),
        ("preview pets -o out.xyz", "--output must be a picture"),
        ("demo pets/cat", "two or more class folders"),
    ],
)
def test_a_mistake_prints_one_message(cli, line, message):
    write(Path("raw.tfrecord"), [{"image": bytes(48)}])
    Path("old-00000-of-00001.tfrecord").touch()
    assert re.fullmatch(f"error: .*{message}.*\n", cli(line, 2))


@pytest.mark.long
def test_demo(cli):
    printed = cli("demo --steps 3")
    assert len(re.findall(r"Held-out accuracy with(out)? augmentation: +\d+\.\d%", printed)) == 2
    assert Image.open("demo_output/augmented.png").width > 500
    assert ka.TFRecordSource("demo_output", split="test").num_records == 1000


@pytest.mark.slow
def test_the_demo_holds_out_a_fifth_of_a_folder_without_splits(cli, monkeypatch):
    def accuracy(name, pipeline, train, test, steps):
        return test.num_records / train.num_records

    monkeypatch.setattr("keras_augment.cli.demo._accuracy", accuracy)
    assert cli("demo pets").count("25.0%") == 2


@pytest.mark.parametrize(
    ("files", "line"),
    [
        ("hub", "ka.ParquetSource('hub', split='train')"),
        ("hub/data/test-*.parquet", "ka.ParquetSource('hub/data/test-*.parquet')"),
        ("tars/{0..1}.tar", "ka.WebDatasetSource('tars/{0..1}.tar')"),
        ("tars/0.tar tars/1.tar", "ka.WebDatasetSource(['tars/0.tar', 'tars/1.tar'])"),
        ("x.npy --labels y.npy", "ka.ArraySource('x.npy', labels='y.npy')"),
    ],
)
def test_shards_and_arrays_are_inspected_previewed_and_packed(cli, files, line):
    for split in ("train", "test"):
        shards.numbered_parquet(Path(f"hub/data/{split}-00000-of-00001.parquet"), [0, 1], side=8)
    for number in range(2):
        shards.numbered_tar(Path(f"tars/{number}.tar"), [number])
    np.save("x.npy", np.arange(2, dtype="uint8").repeat(64).reshape(2, 8, 8))
    np.save("y.npy", [0, 1])
    facts = json.loads(cli(f"inspect {files} --json --verify"))
    assert (facts["python"], facts["records"], facts["problems"]) == (line, 2, [])
    cli(f"preview {files} -o shown.png")
    assert Image.open("shown.png").width > 100
    if "tar tars" not in files:  # `pack` takes one path
        first, *flags = files.split()
        cli(" ".join(["pack", first, "out/set", *flags]))
        assert labelled(ka.TFRecordSource("out/set")) == [(0, 0), (1, 1)]
