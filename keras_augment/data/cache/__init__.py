"""Decodes a source's records once, and keeps them in memory or on disk."""
