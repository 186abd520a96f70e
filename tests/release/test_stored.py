"""What was written against a release, or stored with one, still works."""

import json
import re
from dataclasses import replace

import keras
import numpy as np
import pytest

import keras_augment as ka
from tests.data.files import peek
from tests.helpers import ROOT, close, run
from tests.release import stored

RELEASES = sorted(path.parent for path in stored.HERE.glob("*/signatures.json"))
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_each_finished_release_is_stored_whole():
    headings = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)
    version, is_open, _ = ka.__version__.partition(".dev")
    if is_open:
        assert headings.pop(0) == f"{version} (unreleased)"
    else:
        signatures = (stored.HERE / version / "signatures.json").read_text()
        assert json.loads(signatures) == stored.signatures()
    assert headings == [release.name for release in reversed(RELEASES)]


def _left_open(argument):
    return argument[0].split("=")[0] + "=None"


@every_release
def test_signatures_only_grow(release):
    now = stored.signatures()
    for name, before in json.loads((release / "signatures.json").read_text()).items():
        # 0.3.0 filters by default what shrinks by more than 2. Stored configs state the old value.
        before = [p.replace("antialias=False", "antialias=None") for p in before]
        # These now follow the targets and the source, and are the old values without those.
        before = [re.sub(r"alpha=0.2$|num_classes=1000$", _left_open, p) for p in before]
        # An argument that was required may have gained a default.
        now[name] = [p.split("=")[0] if p.split("=")[0] in before else p for p in now[name]]
        old, new = (
            [p for p in each if not p.startswith(("keyword ", "*"))] for each in (before, now[name])
        )
        assert new[: len(old)] == old, name
        assert set(before) <= set(now[name]), name
        assert all("=" in added for added in set(now[name]) - set(before)), name


@pytest.mark.oldest
@every_release
def test_configs_load_and_keys_keep_their_draws(release, route, in_worker, monkeypatch):
    """The contract suite holds each backend to what NumPy gives here."""
    # From 0.3.0 on, AugMix rounds the bits that it drops down, as its paper does. All else stays.
    if release in RELEASES[:2]:
        monkeypatch.setattr(ka.AugMix, "_limits", replace(ka.AugMix._limits, floors_bits=False))
    outputs = np.load(release / "outputs.npz")
    for name, config in json.loads((release / "configs.json").read_text()).items():
        layer = keras.saving.deserialize_keras_object(config)
        close(stored.pixels(run(layer, stored.inputs_for(name), 1)), outputs[name], 0.02)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.every_backend
@pytest.mark.skipif(keras.__version__.startswith("3.10."), reason="it reads no newer Dense layer")
@every_release
def test_the_model_loads_and_goes_on_drawing(release):
    model, outputs = (
        keras.saving.load_model(release / "model.keras"),
        np.load(release / "outputs.npz"),
    )
    close(model(stored.IMAGES, training=True), outputs["model, training"])
    close(model(stored.IMAGES), outputs["model, inference"])
    if "trainer" in outputs:  # from 0.2.0 on
        trainer = keras.saving.load_model(release / "trainer.keras")
        close(trainer(stored.IMAGES, training=True), outputs["trainer"])
        varying = keras.saving.load_model(release / "varying.keras")
        close(varying(stored.IMAGES, training=True), outputs["varying"], 0.02)
    if "averaged" in outputs:  # from 0.3.0 on
        averaged = keras.saving.load_model(release / "averaged.keras")
        close(averaged(stored.IMAGES / np.float32(255)), outputs["averaged"])


@pytest.mark.oldest
@pytest.mark.slow(quick_cases=1)
@every_release
def test_the_records_open_whole_and_a_seed_keeps_its_batches(release):
    source = ka.TFRecordSource(release / "records")
    close(peek(source), stored.records(release.name))
    assert source.class_names == ["a", "b"]
    close(stored.first_batch(release)[0], np.load(release / "outputs.npz")["first batch"])


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)  # from 0.2.0 on
def test_stored_instance_masks_open_whole(release):
    found, right = peek(ka.TFRecordSource(release / "objects")), stored.annotated_records()
    close([{key: record[key] for key in right[0]} for record in found], right)


@pytest.mark.parametrize("release", RELEASES[2:], ids=lambda path: path.name)  # from 0.3.0 on
def test_stored_oriented_boxes_and_features_open_whole(release):
    found, right = peek(ka.TFRecordSource(release / "oriented")), stored.oriented_records()
    close([{key: record[key] for key in right[0]} for record in found], right)
