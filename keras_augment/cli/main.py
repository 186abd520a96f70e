"""Runs a subcommand, and turns a user's mistake into one message."""

import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from keras_augment.cli import options


def main(argv: Sequence[str] | None = None) -> int:
    given = options.parser().parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    def show(message: Any, *where: Any, **more: Any) -> None:
        print(f"warning: {in_flags(str(message), vars(given))}", file=sys.stderr)

    try:
        command = importlib.import_module(f"keras_augment.cli.{given.command}")
        with warnings.catch_warnings():
            warnings.showwarning = show
            return int(command.run(given))
    except BrokenPipeError:
        return 141
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"error: {in_flags(str(error), vars(given))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def in_flags(message: str, names: Any) -> str:
    """Rewrites advice on Python arguments as advice on the flags with their names."""
    message = message.replace("overwrite=True", "--overwrite")
    message = message.replace("=(height, width, channels)", "=HEIGHT WIDTH CHANNELS")
    message = message.replace("labels=None", "labels=none")
    for name in set(names) - {"command", "files", "folder", "prefix"}:
        message = re.sub(rf"`{name}=?`", options.flag(name), message)
        message = re.sub(rf"""\b{name}=(["']?)(\w*)\1""", options.flag(name) + r" \2", message)
    return message
