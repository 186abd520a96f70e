"""The fast way from a source's records to batches, and the only part of `data` with TensorFlow.

It is imported when a dataset is first made, so that other programs do not wait for TensorFlow.
"""

try:
    import tensorflow  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Datasets are read through tf.data. Run `pip install tensorflow`; the model can stay on "
        "any backend. Or give source.examples(...) to a torch DataLoader or to Grain."
    ) from error
