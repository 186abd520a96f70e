"""Reads image files: through Pillow outside a graph, and through TensorFlow inside one."""
