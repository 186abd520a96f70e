"""Decodes each kind of field with NumPy and Pillow. This defines what a record is."""
