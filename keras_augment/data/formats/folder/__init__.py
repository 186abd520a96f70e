"""Reads folders and lists of image files, with their labels and masks."""
