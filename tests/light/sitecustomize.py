"""Halves the time in which a test's new interpreter imports Keras and ends.

`helpers.python` puts this folder on the path, so Python runs it on starting, also in workers.
"""

import atexit
import gc
import os
import sys

# Keras and TensorFlow import these if they can. A test names any others that it does not need.
for name in ("IPython", *os.environ.get("HIDDEN_MODULES", "").split()):
    sys.modules[name] = None

gc.set_threshold(100_000)
atexit.register(gc.freeze)
