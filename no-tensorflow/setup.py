"""Builds the same package under another name, and without TensorFlow among its dependencies.

pip has no way to leave out one dependency, and an extra can only add some.
"""

import configparser
import os
import runpy
from pathlib import Path

os.chdir(Path(__file__).resolve().parent.parent)
config = configparser.ConfigParser()
config.read("setup.cfg")
needed = config["options"]["install_requires"].strip().splitlines()
# This also drops a limit whose comment says that it is for TensorFlow.
others = [line for line in needed if "tensorflow" not in line]
runpy.run_path("setup.py")["main"](name="keras-augment-no-tensorflow", install_requires=others)
