"""Joins several sources, of any formats, into one."""
