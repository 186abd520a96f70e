"""The benchmarks run. Their figures are not checked."""

import json
import math
import subprocess
import sys

import pytest

import keras_augment as ka
from benchmarks import networks, report, steps
from tests.helpers import ROOT, light_environment, noise, python
from tests.layers.examples import CLASSES

TINY = "--batch-size 2 --max-steps 2 --rounds 1 --image-size 16 --blocks 1"


def check_per_gpu(printed, output, devices):
    assert "No GPU found" in printed and "leaves them unmeasured" in printed
    results = json.loads(output.read_text())["results"]["devices"]
    assert len(results) == devices
    for figures in results.values():
        (alone,), (whole,) = figures["alone"].values(), figures["steps"].values()
        rows = [alone["keras_augment"], alone["keras.layers"], whole["AugmentedModel"]]
        assert all(row["median_ms"] > 0 for row in [*rows, *figures["plain"].values()])
    assert output.with_suffix(".md").read_text() in printed


@pytest.mark.long
def test_per_gpu_reads_records_on_two_logical_devices(tmp_path):
    for split in ("train", "eval"):
        ka.write_tfrecords(noise(4, 20, 24, 3), tmp_path / split / "set", progress=False)
    flags = *TINY.split(), "--num-gpus", 2, "--mode", "eval", "--workloads", "colour"
    output = tmp_path / "out.json"
    printed = python(ROOT / "benchmarks/per_gpu.py", *flags, "--data", tmp_path, "--output", output)
    assert printed.count("is faster, by") == 2
    check_per_gpu(printed, output, devices=2)


@pytest.mark.long
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_gpu_check_runs_on_the_cpu_without_tensorflow(tmp_path, backend):
    flags = f"{TINY} --workloads full --log-device-placement --output {tmp_path / 'out.json'}"
    options = "-p no:cacheprovider"
    done = subprocess.run(
        ["make", "gpu-check", f"PYTHON={sys.executable}", f"FLAGS={flags}"],
        cwd=ROOT,
        env=light_environment(tensorflow=False, KERAS_BACKEND=backend, PYTEST_ADDOPTS=options),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert f"{len(CLASSES)} passed" in done.stdout and "is on" in done.stdout
    assert "TensorFlow is not installed" in done.stdout
    check_per_gpu(done.stdout, tmp_path / "out.json", devices=1)


def test_the_verdicts_follow_the_figures():
    def rows(milliseconds):
        return {name: ms and {"median_ms": ms} for name, ms in milliseconds.items()}

    assert report.on_input(rows({steps.PLAIN: 120, steps.ON_HAND: 100})).endswith("20% longer.")
    assert "too short to time" in report.on_brevity({steps.PLAIN: {"low_ms": 2}}, max_steps=20)
    assert not report.on_brevity({steps.PLAIN: {"low_ms": 50}}, max_steps=20)
    assert "keeps up" in report.on_input(rows({steps.PLAIN: 101, steps.ON_HAND: 100}))
    places = {steps.IN_MODEL: 110, steps.AUGMENTED_MODEL: 100, steps.IN_DATA: 200}
    assert report.on_placement(rows(places)) == "Augmenting on the device is faster, by 100%."
    alone = {"keras_augment": 3, "keras_augment, torch.compile": 1, "peer": 2, "absent": None}
    assert report.on_targets(rows(alone), 100) == (
        "keras_augment misses the target of 2%, and is behind peer. keras_augment, torch.compile "
        "meets the target of 2%, and is ahead of each installed peer."
    )


@pytest.mark.slow
def test_the_networks_are_the_published_resnets():
    def weights(depth):
        model = networks.resnet(32, 1000, depth)
        return sum(math.prod(weight.shape) for weight in model.trainable_weights)

    assert [weights(18), weights(50)] == [11_689_512, 25_557_032]


@pytest.mark.long
def test_peers_writes_json_and_a_chart_and_shows_a_missing_peer(tmp_path):
    arguments = ["--workloads", "small", "--contenders", "keras_augment", "DALI", "--seconds", 0.01]
    python(
        "-m",
        "benchmarks.peers",
        *arguments,
        "--output",
        tmp_path / "out.json",
        cwd=ROOT,
        HIDDEN_MODULES="",
    )
    row = json.loads((tmp_path / "out.json").read_text())["results"]["small"]
    assert row["keras_augment"]["peak_megabytes"] > 0
    assert row["DALI"]["status"] in ("missing", "ok")
    assert (tmp_path / "out.png").exists()


@pytest.mark.long
def test_loaders_times_both_places(tmp_path):
    arguments = "--workloads", "small", "--rounds", 1, "--seconds", 0.01
    python(
        "-m",
        "benchmarks.loaders",
        *arguments,
        "--output",
        tmp_path / "out.json",
        cwd=ROOT,
        KERAS_BACKEND="torch",
    )
    rows = json.loads((tmp_path / "out.json").read_text())["results"]["small"]
    assert min(rows[place]["median"] for place in ("each batch", "each image")) > 0


@pytest.mark.long
def test_files_compares_shards_with_records_and_arrays_with_a_cache(tmp_path):
    arguments = ["--records", 40, "--batch-size", 20, "--rounds", 1, "--only", "s of small"]
    arguments += ["--output", tmp_path / "out.json"]
    python("-m", "benchmarks.files", *arguments, cwd=ROOT, HIDDEN_MODULES="")  # it needs pandas
    shards, arrays = json.loads((tmp_path / "out.json").read_text())["results"].values()
    assert (
        min(shards["Parquet / TFRecords"], shards["tar / TFRecords"], arrays["an array / cached"])
        > 0
    )


@pytest.mark.long
def test_files_compares_both_sides(tmp_path):
    arguments = ["--records", 40, "--batch-size", 20, "--rounds", 1, "--only", "no manifest"]
    python("-m", "benchmarks.files", *arguments, "--output", tmp_path / "out.json", cwd=ROOT)
    rows = json.loads((tmp_path / "out.json").read_text())["results"]
    assert len(rows) == 3 and all(row["ratio"] > 0 for row in rows.values())
