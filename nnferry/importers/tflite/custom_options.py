"""The options of a custom operator, where they are a FlexBuffers map, as TensorFlow's converter writes them."""

from __future__ import annotations

import struct
from typing import Any

from flatbuffers import flexbuffers

from nnferry.errors import InvalidModelError


def custom_option(options: bytes, key: str) -> Any:
    """A number, text or a list of these, or None. Nothing deeper is read, since that could be nested without end."""
    if not options:
        return None
    try:
        entries = flexbuffers.GetRoot(options).AsMap
        try:
            entry = entries[key]
        except KeyError:
            return None
        if entry.IsTypedVector or entry.IsFixedTypedVector:
            items = entry.AsTypedVector if entry.IsTypedVector else entry.AsFixedTypedVector
        elif entry.IsVector:
            items = entry.AsVector
        else:
            return _plain(entry)
        if len(items) > len(options):
            raise ValueError("a list is longer than they are")
        return [_plain(items[n]) for n in range(len(items))]
    except (LookupError, TypeError, ValueError, OverflowError, struct.error) as error:  # the library checks nothing
        raise InvalidModelError(f"its options cannot be read ({error})") from error


def _plain(entry: Any) -> Any:
    if not (entry.IsNumeric or entry.IsBool or entry.IsString):
        raise TypeError("an option is no number or text")
    return entry.Value
