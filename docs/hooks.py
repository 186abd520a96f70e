"""The hooks with which MkDocs adds the pages from outside `docs/`, and completes the reference."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import griffe
from links import linked
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
GALLERY = (ROOT / "docs/layers.md").read_text("utf-8")
FROM_THE_ROOT = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}


def _moved_into_docs(name: str) -> str:
    text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
    for old, new in (FROM_THE_ROOT | {"LICENSE": "LICENSE.txt"}).items():
        text = text.replace(f"]({old}", f"]({new}")
    return text


def _calls_in(text: str) -> dict[str, str]:
    return {name: call for call, name in re.findall(r"^`(ka\.(\w+)\(.*\))`", text, re.M)}


class Docstrings(griffe.Extension):
    """Links the names in each docstring, and puts a layer's picture below its first sentence."""

    calls = _calls_in(GALLERY)

    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if not obj.docstring:
            return
        paragraphs = linked(obj.docstring.value).split("\n\n")
        if obj.is_class and (call := self.calls.get(obj.name)):
            paragraphs.insert(1, f"`{call}`<br>![{obj.name}](../pictures/{obj.name}.jpg)")
        obj.docstring.value = "\n\n".join(paragraphs)


def _layers() -> str:
    """An entry for each layer of the gallery, under the same headings."""
    parts = ["# Layers", "All of them also take the arguments of `Augmentation`."]
    for section in filter(_calls_in, GALLERY.split("\n## ")):
        family = section.partition("\n")[0]
        names = ["layers.mixer.Mixer"] if family == "Mixing" else []
        names += [name for name in _calls_in(section) if name != "Pipeline"]  # which has a page
        parts.append(f"## {family}")
        parts += [f"::: keras_augment.{name}\n    options: {{heading_level: 3}}" for name in names]
    return "\n\n".join(parts)


def _commands() -> str:
    def help_of(name: str) -> str:
        command = [Path(sys.executable).with_name("keras-augment"), name, "--help"]
        return f"## {name}\n\n```text\n{subprocess.check_output(command, text=True)}```"

    helps = map(help_of, ("pack", "inspect", "preview", "demo"))
    return "\n\n".join(["# The command line", *helps])


def on_files(files: Files, config: Any) -> Files:
    pages = {new: _moved_into_docs(old) for old, new in FROM_THE_ROOT.items()}
    pages["LICENSE.txt"] = (ROOT / "LICENSE").read_text("utf-8")
    pages["reference/layers.md"] = _layers()
    pages["reference/commands.md"] = _commands()
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files


def on_page_markdown(markdown: str, **kwargs: Any) -> str:
    def with_its_script(line: re.Match[str]) -> str:
        script = (ROOT / "examples" / line[1]).read_text("utf-8")
        code = "".join(f"    {row}\n" for row in ["```python", *script.splitlines(), "```"])
        return f'`examples/{line[1]}`{line[2]}\n\n??? example "The script"\n\n{code}'

    markdown = re.sub(r"^```python \w+$", "```python", markdown, flags=re.M)  # a tag for the tests
    scripts = r"^\[(\w+\.py)\]\(\.\./examples/\1\)(.*)"
    return re.sub(scripts, with_its_script, linked(markdown), flags=re.M)
