"""Showing text that came from a file."""


def printable(text: str) -> str:
    """One line with its control characters spelt out: a terminal would obey them, and XML cannot hold them."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
