import pytest

from keras_augment import switches
from keras_augment.native import kernel


@pytest.fixture(autouse=True)
def _with_the_kernel(monkeypatch):
    monkeypatch.delenv(switches.NATIVE, raising=False)
    assert kernel.is_on(), "These tests need the kernel. Install with a C compiler."
