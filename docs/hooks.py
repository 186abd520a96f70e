"""The hooks with which MkDocs adds the pages that do not lie in `docs/`, or are made from code."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from links import linked
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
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


def _layers() -> str:
    """Each layer's docstring, and then its call and its picture from the gallery."""
    parts = ["# Layers", "All of them also take the arguments of `Augmentation`."]
    for section in (ROOT / "docs/layers.md").read_text("utf-8").split("\n## ")[1:]:
        family = section.partition("\n")[0]
        shown = re.findall(r"^`(ka\.(\w+)\(.*\))`", section, re.M)
        parts += [f"## {family}"] if shown else []
        if family == "Mixing":
            parts.append("::: keras_augment.layers.mixer.Mixer\n    options: {heading_level: 3}")
        for call, name in shown:
            if name != "Pipeline":  # which has a page of its own
                parts.append(f"::: keras_augment.{name}\n    options: {{heading_level: 3}}")
                parts.append(f"```python\n{call}\n```\n\n![{name}](../pictures/{name}.jpg)")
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
