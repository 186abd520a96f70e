"""Parses the features of a group of serialized Examples, inside a graph."""

from collections.abc import Mapping
from typing import Any

from keras_augment.backend import Tensor
from keras_augment.data.formats.tfrecord.sample import NOT_AN_EXAMPLE
from keras_augment.data.lazy import tf
from keras_augment.data.tfdata.checks import failing_because, require

Fields = dict[str, Any]  # for each key, a RaggedTensor with a row of values for each record


def parse(
    serialized: Tensor, kinds: Mapping[str, str], steps: Mapping[str, str] | None = None
) -> Fields:
    """Parses the features in `kinds`, and a SequenceExample's feature lists in `steps`.

    A record that lacks a feature has an empty row for it.
    """

    def ragged(kinds: Mapping[str, str]) -> dict[str, Any]:
        return {
            k: tf.io.RaggedFeature(kind, row_splits_dtype=tf.int64) for k, kind in kinds.items()
        }

    with failing_because(NOT_AN_EXAMPLE):
        fields = dict(tf.io.parse_example(serialized, ragged(kinds)))
        if steps:
            lists = tf.io.parse_sequence_example(serialized, sequence_features=ragged(steps))[1]
            fields |= {key: values.merge_dims(1, 2) for key, values in lists.items()}
    return fields


def exactly(count: int, fields: Fields, key: str, advice: str = "") -> Tensor:
    """Returns the flat values of a feature that must have `count` of them in each record."""
    lengths = fields[key].row_lengths()
    cause = f"the feature {key!r} should have {count} value{'s' * (count != 1)}, but has "
    return require(fields[key].values, lengths == count, cause, lengths, f".{advice}")
