"""Makes layers run by their own Python, which is what the faster routes are held to."""

import contextlib

import pytest

from keras_augment import switches
from keras_augment.backend import processes
from tests.helpers import BACKEND


@contextlib.contextmanager
def by_definition():
    """On the backend, without the kernel."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(switches.NATIVE, "0")
        if BACKEND != "jax":  # where compiling is quicker than going op by op
            patch.setenv(switches.XLA, "0")
        yield


@contextlib.contextmanager
def on_numpy():
    """As in a loader's worker that has no kernel. This is by far the quickest to start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(switches.NATIVE, "0")
        patch.setattr(processes, "is_loader_worker", lambda: True)
        yield
