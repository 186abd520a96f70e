"""Reads Parquet files and tar shards, whose records Python reads as rows of named cells."""
