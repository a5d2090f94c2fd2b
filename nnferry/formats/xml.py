"""Reads XML. The parser finds the encoding."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser, fromstring, iterparse

from nnferry.errors import InvalidModelError


class _WithoutEntities(TreeBuilder):
    def doctype(self, name: str, public: str | None, system: str | None) -> None:
        raise InvalidModelError("the XML has a DOCTYPE, which could define entities", "remove it: IR needs none")


def parse(data: bytes) -> Element:
    with _parsing():
        # An editor may leave blank lines before the declaration, where XML allows none.
        return fromstring(data.lstrip(), XMLParser(target=_WithoutEntities()))


def root_tag(head: bytes) -> str:
    """The name of the root element, from the first bytes of a file."""
    with _parsing():
        _, root = next(iterparse(BytesIO(head.lstrip()), ["start"]))
    return str(root.tag)


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (ParseError, LookupError, ValueError) as error:  # the last two are for an encoding that it lacks
        raise InvalidModelError(f"the XML is damaged or cut short ({error})", "get the file again") from error
