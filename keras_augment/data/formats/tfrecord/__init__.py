"""Finds, checks, parses and writes TFRecord files."""
