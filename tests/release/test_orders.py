"""A seed gives the order and the draws that it gave in each release."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

from tests.data.files import example, numbered
from tests.helpers import close
from tests.release import packed_orders, picked_orders
from tests.release.orders import CASES, first_batches

RELEASED = json.loads(Path(__file__).with_name("orders-0.1.0.json").read_text())
PICKED = json.loads(Path(__file__).with_name("orders-0.2.0.json").read_text())
PACKED = json.loads(Path(__file__).with_name("orders-0.3.0.json").read_text())
LATER_CASES = picked_orders.CASES | packed_orders.CASES


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("case", CASES)
def test_a_seed_keeps_its_order_and_draws(case, tmp_path):
    close(np.array(first_batches(case, tmp_path / "data")), np.array(RELEASED[case]), 0.011)


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("case", LATER_CASES)
def test_the_sources_of_later_releases_keep_theirs(case, tmp_path):
    names, draws = zip(*picked_orders.first_batches(*LATER_CASES[case], tmp_path), strict=True)
    released_names, released_draws = zip(*(PICKED["shuffled"] | PACKED)[case], strict=True)
    assert names == released_names
    close(np.array(draws), np.array(released_draws), 0.011)


@pytest.mark.parametrize("case", picked_orders.UNSHUFFLED)
def test_an_annotated_source_keeps_the_order_of_its_records(case, tmp_path):
    assert picked_orders.UNSHUFFLED[case](tmp_path).names == PICKED["unshuffled"][case]


def test_a_source_saved_under_its_old_module_loads():
    config = RELEASED["source config"]
    assert config["module"] == "keras_augment.data.tfrecords"
    record = keras.saving.deserialize_keras_object(config)(example(numbered(1, 7)[0]))
    assert int(record["labels"]) == int(record["images"][0, 0, 0]) == 7
