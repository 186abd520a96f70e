"""Several devices, workers and machines, all on loopback."""

import contextlib
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import keras_augment as ka
from tests.data import files
from tests.helpers import BACKEND, close, light_environment, python, smooth

HERE = Path(__file__).parent


def numbered(prefix, count, shards=1):
    data = np.zeros((count, 2, 2, 3), "uint8"), np.arange(count)
    ka.write_tfrecords(data, prefix, num_shards=shards, progress=False)
    return prefix


@pytest.mark.slow
@pytest.mark.every_backend
@pytest.mark.skipif(BACKEND == "torch", reason="Keras distributes on TensorFlow and JAX")
def test_replicas_draw_differently_and_a_rerun_repeats():
    printed = python("-m", "tests.training.replicas", JAX_NUM_CPU_DEVICES="2")
    first, second, with_targets = np.array(json.loads(printed.splitlines()[-1]))
    assert (first == second).all()
    close(with_targets, first, 1e-5)
    assert len(set(first.ravel().round(5))) == 16 and first.min() > 0


@pytest.mark.long
def test_two_workers_see_disjoint_records_in_equal_steps(tmp_path):
    prefixes = [numbered(tmp_path / f"in{shards}", 257, shards) for shards in (3, 1)]
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}

    def work(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        printed = python("-m", "tests.training.worker", *prefixes, TF_CONFIG=config, timeout=200)
        return json.loads(printed.splitlines()[-1])

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(work, range(2))
    for ours, theirs in zip(one[0] + one[1], other[0] + other[1], strict=True):
        assert [total for _, total in ours] == [total for _, total in theirs] == [128, 128]
        assert len({label for labels, _ in ours + theirs for label in labels}) == 256


@pytest.fixture
def two_workers():
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    config = service.WorkerConfig(dispatcher.target.split("://")[1])
    workers = [service.WorkerServer(config) for _ in range(2)]
    yield service.distribute("distributed_epoch", dispatcher.target), workers
    for server in (*workers, dispatcher):
        server.stop()


@pytest.mark.oldest
def test_the_pipeline_runs_on_service_workers_and_epochs_differ(tmp_path, two_workers):
    distribute, workers = two_workers
    source, shift = (
        ka.TFRecordSource(numbered(tmp_path / "set", 8)),
        ka.RandomBrightness(shift=(0, 1)),
    )
    dataset = source.dataset(8, shift, training=True, seed=0, repeat=True)
    served = dataset.apply(distribute)
    batches = list(served.take(8).as_numpy_iterator())
    assert [worker._num_tasks() for worker in workers] == [1, 1]
    assert all(sorted(labels) == list(range(8)) for _, labels in batches)
    assert len({value for images, _ in batches for value in images[:, 0, 0, 0]}) == 64


@pytest.mark.slow
@pytest.mark.parametrize("start_step", [0, 1])
def test_service_workers_end_their_batches_with_each_epoch(tmp_path, two_workers, start_step):
    distribute, _ = two_workers
    records = [(np.zeros((130, 130, 3), "uint8"), label) for label in range(50)]
    ka.write_tfrecords(records, tmp_path / "set", num_shards=1, progress=False)
    source = ka.TFRecordSource(tmp_path / "set")
    options = {"training": False, "seed": 0, "repeat": True, "start_step": start_step}
    epoch = [
        labels.tolist() for _, labels in source.dataset(40, training=False).as_numpy_iterator()
    ]
    dataset = source.dataset(40, **options)
    served = dataset.apply(distribute)
    assert all(labels.tolist() in epoch for _, labels in served.take(20).as_numpy_iterator())


BARE_WORKER = """
import sys, tensorflow as tf
if sys.argv[2] == "with the package":
    import keras_augment
tf.config.threading.set_inter_op_parallelism_threads(1)  # where waiting for a thread would hang
service = tf.data.experimental.service
worker = service.WorkerServer(service.WorkerConfig(sys.argv[1]))
sys.stdin.read()
"""


@contextlib.contextmanager
def served_by(kind, folder):
    """Gives a function that has a worker in another process serve a dataset."""
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    command = [sys.executable, "-c", BARE_WORKER, dispatcher.target.split("://")[1], kind]
    environment = light_environment()
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=folder, env=environment) as worker:
        try:
            yield lambda dataset: dataset.apply(
                service.distribute("parallel_epochs", dispatcher.target)
            )
        finally:
            worker.kill()
    dispatcher.stop()


def augmented_datasets(folder):
    mixed = [{"images": smooth(1, 20 + 9 * n, 90 - 5 * n)[0], "labels": n} for n in range(12)]
    mixed = [{**record, "segmentation_masks": record["images"][..., 0]} for record in mixed]
    source = files.pack(mixed, folder / "mixed", encoding="jpeg", overwrite=True)
    augment, y = ka.recipes.imagenet(16), "segmentation_masks"
    return [
        source.dataset(4, augment, training=True, seed=0, y=y, repeat=True).take(3),
        tf.data.Dataset.from_tensors(smooth(4, 20, 24)).map(lambda x: augment(x, key=1)),
    ]


@pytest.mark.slow
def test_a_worker_that_has_only_imported_the_package_runs_the_kernel(tmp_path):
    with served_by("with the package", tmp_path) as served:
        for dataset in augmented_datasets(tmp_path):
            close(list(served(dataset)), list(dataset), 0)


@pytest.mark.slow
def test_a_worker_without_the_package_serves_a_dataset_and_names_damage(tmp_path, monkeypatch):
    def labels_of(source):
        return files.labels_of(served(source.dataset(8, ka.RandomFlip(), training=False)))

    records = files.numbered(80)
    sound = ka.TFRecordSource(files.write(tmp_path / "a.tfrecord", records))
    records[70] = b"\xff"
    damaged = ka.TFRecordSource(files.write(tmp_path / "b.tfrecord", records))
    with served_by("bare", tmp_path) as served:
        native = augmented_datasets(tmp_path)
        for dataset in native:  # and no record is blamed for it
            with pytest.raises(tf.errors.OpError, match="set KERAS_AUGMENT_NATIVE=0 where the"):
                list(served(dataset))
        monkeypatch.setenv("KERAS_AUGMENT_NATIVE", "0")
        for dataset, here in zip(augmented_datasets(tmp_path), native, strict=True):
            close(
                list(served(dataset)), list(here), 0.02
            )  # a level, where a pixel rounds otherwise
        assert labels_of(sound) == labels_of(sound.cached()) == list(range(80))
        with pytest.raises(tf.errors.OpError, match="b.tfrecord, at or near record 70"):
            labels_of(damaged)
