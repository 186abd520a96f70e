"""Pictures of data and of what a pipeline does to it."""
