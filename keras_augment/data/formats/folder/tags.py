"""Splits labels into tags, and recognizes labels that may be lists of tags."""

from collections import Counter
from collections.abc import Iterable

from keras_augment.arguments import option
from keras_augment.data.core.labels import tidied


def tags_in(label: str, separator: str) -> list[str]:
    if label.startswith("['") and label.endswith("']"):  # a list, as pandas writes it
        label = label[1:-1].replace("'", "")
    return list(filter(None, map(tidied, label.split(None if separator == " " else separator))))


def refuse_lists(labels: Iterable[str], *, are_tags: bool = False) -> None:
    """Raises if the labels look like combinations of tags. `are_tags` says they are called so."""
    distinct = sorted(set(labels))
    for separator in "|;,+/ ":
        lists = {label: tags_in(label, separator) for label in distinct}
        if not (several := {label: tags for label, tags in lists.items() if len(tags) > 1}):
            continue
        uses = Counter(tag for tags in lists.values() for tag in set(tags))
        shared = {tag for tag, count in uses.items() if count > 1}
        # Names such as "golden retriever" and "fresh apple" share words too, but each in its place.
        if separator in "/ ":
            places = {(tag, len(tags) - n) for tags in lists.values() for n, tag in enumerate(tags)}
            shared &= {tag for tag, count in Counter(tag for tag, _ in places).items() if count > 1}
        sharing = sum(not shared.isdisjoint(tags) for tags in lists.values())
        if are_tags or 2 * sharing >= len(lists):
            raise ValueError(
                f"Labels such as {min(several)!r} look like lists of tags. Pass "
                f"{option('multi_label', repr(separator))} to split them, or "
                f"{option('class_names')} if each is the name of one class."
            )
