"""Links each mention of a public name, in the pages and the docstrings, to its reference entry."""

import re

# How the manual writes a name, and what the reference calls it.
_PREFIXES = {
    "ka.": "keras_augment.",
    "source.": "keras_augment.data.source.Source.",
    "examples.": "keras_augment.data.examples.Examples.",
    "pipeline.": "keras_augment.Pipeline.",
    "keras_augment.": "keras_augment.",
    "benchmarks.": "benchmarks.",
}
_BASES = {
    "AnnotatedSource": "keras_augment.data.formats.annotations.source.AnnotatedSource",
    "Augmentation": "keras_augment.engine.base.layer.Augmentation",
    "Mixer": "keras_augment.layers.mixer.Mixer",
    "Rng": "keras_augment.engine.random.keys.Rng",
    "ShardedSource": "keras_augment.data.formats.shards.source.ShardedSource",
    "Source": "keras_augment.data.source.Source",
}
_WITHOUT_ENTRY = ("ka.ops", "ka.__version__", "keras_augment.__all__", "examples.py")
# A block of code or a link, which stay as they are, or else a name with any arguments.
_MENTION = re.compile(r"```.*?```|\[`[^`]*`\]|`([\w.]+)(?:\([^`]*\))?`|`[^`]*`", re.S)


def _entry_of(name: str) -> str | None:
    for prefix, path in _PREFIXES.items():
        if name.startswith(prefix) and name not in _WITHOUT_ENTRY:
            return path + name.removeprefix(prefix)
    return _BASES.get(name)


def linked(text: str) -> str:
    """A name that has no entry then fails the build, as any broken link does."""

    def link(mention: re.Match[str]) -> str:
        entry = _entry_of(mention[1] or "")
        return f"[{mention[0]}][{entry}]" if entry else mention[0]

    return _MENTION.sub(link, text)
