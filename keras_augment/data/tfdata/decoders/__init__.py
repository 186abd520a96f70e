"""Decodes each kind of field inside a graph. Tests hold these to the codecs."""
