"""Coordinate maps, and the ways to resample pixels by them."""
