"""The manual's code runs, and the manual is complete."""

import re
import shlex
import warnings

import pytest

import keras_augment as ka
from keras_augment.cli.options import parser
from tests.helpers import BACKEND, ROOT
from tests.layers.examples import EXPORTED

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PAGES |= {name: ROOT / name for name in ("CHANGELOG.md", "CONTRIBUTING.md")}
TEXTS = {name: path.read_text() for name, path in PAGES.items()}
BY_BACKEND = re.compile(r"```python (\w+)")
# These train whole networks, and are left to `make test-long`.
LONG = {"accelerators.md", "annotations.md"}


def backends_of(page):
    """Those that a page has code for. It runs on TensorFlow in any case."""
    return ["jax", "torch"] if page == "accelerators.md" else BY_BACKEND.findall(TEXTS[page])


def marks_of(page):
    by_backend = [pytest.mark.every_backend] if backends_of(page) else []
    return by_backend + ([pytest.mark.long] if page in LONG else [])


WITH_CODE = [
    pytest.param(name, marks=marks_of(name))
    for name, text in TEXTS.items()
    if "```python" in text and name != "cookbook.md"  # which has tests of its own
]


@pytest.mark.slow(quick_cases=1)
@pytest.mark.parametrize("page", WITH_CODE)
def test_code_blocks_run(page, users_folder):
    names = {"__name__": "manual"}
    blocks = re.findall(r"```python ?(\w*)\n(.*?)```", TEXTS[page], re.S)
    assert len(blocks) == TEXTS[page].count("```python")
    if BACKEND not in ("tensorflow", *backends_of(page)):
        pytest.skip("the page has no code of its own for this backend")
    with warnings.catch_warnings():
        if page == "README.md":  # the first thing that anyone runs
            warnings.simplefilter("error", UserWarning)
        for backend, code in blocks:
            if backend in ("", BACKEND):
                exec(compile(code, page, "exec"), names)


def test_calls_in_tables_make_layers():
    calls = re.findall(r"`(ka\.\w+\([^`]*\))`", TEXTS["layers.md"] + TEXTS["migrating.md"])
    assert {type(eval(call)).__name__ for call in calls} == set(EXPORTED)


def test_commands_parse():
    lines = re.findall(r"^keras-augment (.*)", "\n".join(TEXTS.values()), re.M)
    commands = {parser().parse_args(shlex.split(line, comments=True)).command for line in lines}
    assert commands == {"demo", "inspect", "pack", "preview"}


def test_every_public_name_has_an_entry_in_the_reference():
    pages = "".join(path.read_text() for path in ROOT.glob("docs/reference/*.md"))
    entries = set(re.findall(r"^::: keras_augment\.(\S+)", pages, re.M))
    gallery = re.findall(r"^`ka\.(\w+)\(.*\(pictures/\1\.jpg\)$", TEXTS["layers.md"], re.M)
    callbacks = (f"callbacks.{name}" for name in ka.callbacks.__all__)
    assert {*ka.__all__, *callbacks} - entries - set(gallery) == {"callbacks", "ops"}
    assert sorted(gallery) == sorted(EXPORTED)


@pytest.mark.parametrize("name", ["RandomErasing", "Cutout", "CoarseDropout"])
def test_other_libraries_names_for_erasing_lead_to_ours(name):
    with pytest.raises(AttributeError, match="use ka.RandomInpaintMask"):
        getattr(ka, name)


def test_the_manual_is_short():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    assert sum(len(path.read_text().split()) for path in pages) <= 16_000


def test_links_lead_somewhere():
    for name, text in TEXTS.items():
        for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", text):
            path = PAGES[name].parent / target
            assert path.exists(), f"{name}: {target}"
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower()
    others = [path.relative_to(ROOT) for name, path in PAGES.items() if name != "README.md"]
    assert [path for path in others if f"({path})" not in TEXTS["README.md"]] == []
