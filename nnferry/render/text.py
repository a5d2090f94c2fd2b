"""Text from a model, made harmless for a terminal."""

from __future__ import annotations


def printable(text: object) -> str:
    """`text` with control and other invisible characters escaped. Line breaks are escaped too."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def printable_lines(text: object) -> str:
    return "\n".join(printable(line) for line in str(text).split("\n"))


def byte_size(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"
