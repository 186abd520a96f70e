"""Makes text from a data set safe to print."""


def shown(text: object) -> str:
    """Writes what a terminal would obey or hide, such as an escape code, as Python writes it."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
