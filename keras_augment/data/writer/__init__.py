"""Writes records to TFRecord files."""
