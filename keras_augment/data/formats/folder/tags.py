"""Splits labels into tags, and recognizes labels that may be lists of tags."""

from collections import Counter
from collections.abc import Iterable

from keras_augment.arguments import option
from keras_augment.data.core.labels import tidied


def tags_in(label: str, separator: str) -> list[str]:
    return list(filter(None, map(tidied, label.split(None if separator == " " else separator))))


def refuse_lists(labels: Iterable[str], *, are_tags: bool = False) -> None:
    """Raises if the labels look like combinations of tags. `are_tags` says they are called so."""
    distinct = sorted(set(labels))
    for separator in "|;, ":
        lists = [tags_in(label, separator) for label in distinct if separator in label]
        if not (several := [tags for tags in lists if len(tags) > 1]):
            continue
        lists += [[label] for label in distinct if separator not in label]
        uses = Counter(tag for tags in lists for tag in set(tags))
        shared = {tag for tag, count in uses.items() if count > 1}
        if separator == " ":  # "golden retriever" and "labrador retriever" share a word in place
            shared &= {tags[-1] for tags in lists if tags} & {t for e in several for t in e[:-1]}
        sharing = sum(not shared.isdisjoint(tags) for tags in lists)
        if are_tags or 2 * sharing >= len(lists) or len(lists) > len(uses):
            raise ValueError(
                f"Labels such as {separator.join(several[0])!r} look like lists of tags. Pass "
                f"{option('multi_label', repr(separator))} to split them, or "
                f"{option('class_names')} if each is the name of one class."
            )
