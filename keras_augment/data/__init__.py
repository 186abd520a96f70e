"""Reads images from disk and writes TFRecords. TensorFlow is imported on first use."""
