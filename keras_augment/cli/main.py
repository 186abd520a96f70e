"""Runs a subcommand, and turns a user's mistake into one message."""

import contextlib
import importlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from keras_augment.cli import options
from keras_augment.cli.terminal import shown


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """Discards what TensorFlow's libraries print as they load, before they heed any log level."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def main(argv: Sequence[str] | None = None) -> int:
    given = options.parser().parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Keras takes TensorFlow unless it is told otherwise, even where that is not installed.
    installed = [name for name in ("tensorflow", "jax", "torch") if importlib.util.find_spec(name)]
    if installed and "tensorflow" not in installed:
        os.environ.setdefault("KERAS_BACKEND", installed[0])

    def show(message: Any, *where: Any, **more: Any) -> None:
        print(f"warning: {shown(message)}", file=sys.stderr)

    try:
        with _hushed() if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3" else contextlib.nullcontext():
            command = importlib.import_module(f"keras_augment.cli.{given.command}")
        from keras_augment.arguments import given_as_flags  # here, since it imports NumPy

        flags = set(vars(given)) - {"command", "files", "folder", "prefix"}
        with warnings.catch_warnings(), given_as_flags(flags):
            warnings.showwarning = show
            return int(command.run(given))
    except BrokenPipeError:
        return 141
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"error: {shown(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
