"""Recognizes the XML file of OpenVINO IR."""

from pathlib import Path

from nnferry.errors import InvalidModelError
from nnferry.formats.xml import root_tag


def matches(path: Path, head: bytes) -> bool:
    try:
        return root_tag(head) == "net"
    except InvalidModelError:
        return False
