"""The layers, one family to a module."""
