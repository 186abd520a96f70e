"""Finds, reads and locks files, whatever they hold."""
