"""The base classes of all layers, and the two containers `Pipeline` and `Views`."""
