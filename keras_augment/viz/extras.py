"""Imports what only some pictures need."""

import importlib
from types import ModuleType


def require(package: str, user: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{user} needs {package}. Run `pip install {package}`."
        ) from error
