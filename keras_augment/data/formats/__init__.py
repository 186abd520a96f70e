"""Opens each format: finds its files, and describes their fields as plain data."""
