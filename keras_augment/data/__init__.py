"""Sources of images, and the TFRecord writer. TensorFlow is imported when one is first used."""
