from functools import partial

import keras
import numpy as np
import pyarrow.parquet
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.data import annotated, files, shards
from tests.helpers import noise, smooth


def tiny_backbone():
    """Stands in for a pretrained network, which would have to be downloaded."""
    layers = [keras.layers.Conv2D(4, 3, strides=8), keras.layers.BatchNormalization()]
    return keras.Sequential(
        [keras.Input((None, None, 3)), *layers, keras.layers.GlobalAveragePooling2D()]
    )


@pytest.fixture
def users_folder(tmp_path, monkeypatch, request):
    """The working folder, with the files that the manual's examples name."""
    monkeypatch.chdir(tmp_path)
    registered = keras.saving.get_custom_objects()  # in which an example may replace a layer
    request.addfinalizer(partial(registered.update, dict(registered)))
    monkeypatch.setattr("examples.fine_tune.resnet18", tiny_backbone)
    for n in range(6):
        kind = ("JPEG", "PNG")[n > 3]
        name = f"photos/{('cat', 'dog')[n % 2]}/{n}.{'jpg' if kind == 'JPEG' else 'png'}"
        files.save(tmp_path / name, smooth(1, 180 + n, 200)[0], kind)
        files.save(
            tmp_path / f"frames/{('walk', 'run')[n % 2]}_{n}.png", noise(100, 100, 1, seed=n)
        )
        files.save(tmp_path / f"scans/{'ab'[n % 2]}/{n}.png", noise(180, 180, 1, seed=n))
        files.save(tmp_path / f"voc/images/{n}.png", noise(50 + n, 70, 3))
        files.save(tmp_path / f"voc/masks/{n}.png", noise(50 + n, 70, 1) % 3)
    annotated.write_coco(tmp_path / "coco")
    annotated.write_yolo(tmp_path / "yolo")
    (tmp_path / "labels.csv").write_text(
        "".join(f"{p.name},a\n" for p in tmp_path.glob("frames/*"))
    )
    for split in ("train", "eval"):
        data = noise(16, 32, 32, 3), np.arange(16) % 2
        ka.write_tfrecords(data, f"data/{split}", class_names=["cat", "dog"], progress=False)
    (tmp_path / "cifar-10-batches-bin").mkdir()
    (noise(3, 3073) % 10).tofile("cifar-10-batches-bin/data_batch_1.bin")
    for shard in range(2):
        members = [(f"{shard}.png", shards.numbered_image(shard)), (f"{shard}.cls", b"0")]
        shards.plain_tar(tmp_path / f"shards/train-{shard:03d}.tar", members)
    (tmp_path / "hub").mkdir()
    table = pyarrow.table({"image": [shards.numbered_image(0)], "label": [0]})
    pyarrow.parquet.write_table(table, tmp_path / "hub/train-00000-of-00001.parquet")
    files.write(tmp_path / "cifar.tfrecords", [{"image": noise(3072).tobytes(), "label": 1}])
    jpeg = files.encoded(noise(40, 50, 3), "JPEG")
    flowers = [{"image/encoded": jpeg, "image/class/label": 3}, {"image/encoded": jpeg}]
    files.write(tmp_path / "flowers.tfrecord", flowers)
    context = {"image/data": files.feature(jpeg), "image/image_id": files.feature(7)}
    words = {"image/caption_ids": tf.train.FeatureList(feature=map(files.feature, [4, 5]))}
    captioned = tf.train.SequenceExample(
        context={"feature": context}, feature_lists={"feature_list": words}
    )
    files.write(tmp_path / "captions.tfrecord", [captioned.SerializeToString()])
    return tmp_path
