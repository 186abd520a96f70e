"""What the source may import, and what a user is told to install."""

import ast
import importlib.util

import pytest

from keras_augment.data.codecs.entries import copy_for_graph, read_entry
from keras_augment.data.codecs.runs import of_outlines
from keras_augment.data.writer.encoding import encode
from tests.helpers import ROOT, python

LEVELS = [
    {"version", "arguments", "configs", "libraries", "switches"},
    {"backend"},
    {"native", "angles"},
    {"targets"},
    {"engine"},
    {"layers", "data"},
    {"viz", "recipes", "training", "predicting"},
    {"callbacks"},
    {"api"},
    {"cli", "__init__"},
    {"__main__"},
]
LEVEL = {name: number for number, names in enumerate(LEVELS) for name in names}
UNIX_ONLY = {
    "curses",
    "fcntl",
    "grp",
    "posix",
    "pty",
    "pwd",
    "resource",
    "syslog",
    "termios",
    "tty",
}


def imports(node, package):
    """The full name of all that is imported. A test of `sys.platform` hides what is under it."""
    if isinstance(node, ast.Import):
        yield from (name.name for name in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{name.name}" for name in node.names)
    elif not (isinstance(node, ast.If) and "sys.platform" in ast.unparse(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, package)


def faults(path, code):
    """The imports that point upwards or sideways, or that Windows lacks."""
    top, own = path.parts[0], path.parts[1].removesuffix(".py")
    for name in imports(ast.parse(code), ".".join(path.parts[:-1])):
        first, other, *_ = [*name.split("."), "__init__"]
        is_within = first == top == "keras_augment" and other != own
        if first in UNIX_ONLY or (is_within and LEVEL.get(other, LEVEL["__init__"]) >= LEVEL[own]):
            yield name


def test_imports_point_one_way_and_need_no_unix():
    paths = [*(ROOT / "keras_augment").rglob("*.py"), *(ROOT / "benchmarks").rglob("*.py")]
    found = {path: list(faults(path.relative_to(ROOT), path.read_text())) for path in paths}
    assert len(found) > 100 and {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "code",
    [
        "import keras_augment",
        "import os, keras_augment.viz.preview as p",
        "from keras_augment import Pipeline",
        "from keras_augment import layers",
        "from ..viz import preview",
        "def f():\n    import keras_augment.cli",
        "import resource",
    ],
)
def test_the_check_sees_every_form_of_import(code):
    assert list(faults((ROOT / "keras_augment/data/a.py").relative_to(ROOT), code))


def imported_by(folder):
    for path in (ROOT / "keras_augment" / folder).rglob("*.py"):
        own = path.relative_to(ROOT)
        for name in imports(ast.parse(path.read_text()), ".".join(own.parts[:-1])):
            yield own, name


def test_sources_reach_tensorflow_and_the_engine_in_one_place_each():
    found = list(imported_by("data"))
    assert {path.parts[2] for path, name in found if name.startswith("tensorflow")} == {"tfdata"}
    engine = {name.split(".")[2] for _, name in found if name.startswith("keras_augment.engine")}
    assert engine == {"feeding"}


def test_the_folders_of_the_engine_import_one_way():
    order = ["random", "geometry", "plan", "run", "calls", "base", "feeding.py", "__init__.py"]
    for path, name in imported_by("engine"):
        if name.startswith("keras_augment.engine."):
            assert order.index(name.split(".")[2]) <= order.index(path.parts[2]), (path, name)


@pytest.mark.parametrize("function", [encode, read_entry, copy_for_graph, of_outlines])
def test_what_workers_run_can_be_imported_without_keras(function):
    start = "from _keras_augment_launcher import start_worker; start_worker({}, {})"
    assert python("-c", f"{start}; import {function.__module__}; print('ok')") == "ok\n"
