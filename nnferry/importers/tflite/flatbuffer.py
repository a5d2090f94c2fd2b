"""Checked access to the tables of a TFLite file.

The `tflite` package says where each field lies and what type it has. Its own accessors trust every offset and
take several microseconds a field, so they are asked once a class, and the bytes are read here.
"""

from __future__ import annotations

import functools
import mmap
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from flatbuffers import number_types

from nnferry.errors import InvalidModelError
from nnferry.formats.tflite import schema
from nnferry.ir import Array
from nnferry.support.records import frozen

_SIGNED, _UNSIGNED, _SHORT = struct.Struct("<i"), struct.Struct("<I"), struct.Struct("<H")
# Tables may share their parts, so a small file can describe a huge model. Real ones stay well below this.
_MAX_READ_PER_BYTE = 32


def damaged(problem: str) -> InvalidModelError:
    return InvalidModelError(f"the file is damaged or cut short: {problem}", "download or export it again")


@frozen
class Field:
    slot: int
    packer: Any  # the Struct of a number or of a vector's numbers; None for text and tables
    default: Any
    is_vector: bool


@functools.cache
def fields_of(table: str) -> dict[str, Field]:
    """The fields of a class of the `tflite` package, by its names for them."""
    module, prefix = schema(table), f"{table}Add"
    fields = {}
    for name in [name.removeprefix(prefix) for name in vars(module) if name.startswith(prefix)]:
        builder = _Recorder()
        getattr(module, prefix + name)(builder, 0)
        ((method, (slot, _, default)),) = builder.calls.items()
        reader = getattr(module, table)()
        is_vector = hasattr(reader, f"{name}AsNumpy")
        if is_vector:
            reader._tab = _Recorder()
            getattr(reader, f"{name}AsNumpy")()
            flags = reader._tab.calls["GetVectorAsNumpy"][0]
        else:
            flags = getattr(number_types, method.removeprefix("Prepend").removesuffix("Slot") + "Flags", None)
        fields[name] = Field(slot, flags and flags.packer_type, default, is_vector)
    return fields


class _Recorder:
    """Stands in for a builder or a table, and notes what the generated code asks of it."""

    def __init__(self) -> None:
        self.calls: dict[str, tuple[Any, ...]] = {}

    def __getattr__(self, method: str) -> Callable[..., int]:
        def record(*arguments: Any) -> int:
            self.calls[method] = arguments
            return 1

        return record


class Bytes:
    """A file's content, with a limit on how much is read from it. Reading past its end raises struct.error."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self.size = len(data)
        self._budget = _MAX_READ_PER_BYTE * self.size
        self._offsets: dict[tuple[int, str], dict[str, int]] = {}

    def follow(self, position: int) -> int:
        offset: int = _UNSIGNED.unpack_from(self.data, position)[0]
        return position + offset

    def view(self, start: int, length: int) -> Array:
        if start + length > self.size:
            raise damaged(f"it has {self.size} bytes, but refers to data up to byte {start + length}")
        return np.frombuffer(self.data, np.uint8, length, start)

    def spend(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise damaged("its tables overlap")

    def root(self, kind: str) -> Table:
        return Table(self, self.follow(0), kind)

    def offsets(self, start: int, kind: str) -> dict[str, int]:
        """Where each field that is present lies within a table, from the list at `start`. Tables share such lists."""
        if (start, kind) not in self._offsets:
            if start < 0:
                raise damaged("an offset points outside it")
            # The list starts with its own size and the table's.
            count = _SHORT.unpack_from(self.data, start)[0] // 2 - 2
            present = {
                name: _SHORT.unpack_from(self.data, start + 4 + 2 * field.slot)[0]
                for name, field in fields_of(kind).items()
                if field.slot < count
            }
            self._offsets[start, kind] = {name: offset for name, offset in present.items() if offset}
        return self._offsets[start, kind]


class Table:
    """One table of a class of the `tflite` package."""

    __slots__ = ("_bytes", "_fields", "_offsets", "_position")

    def __init__(self, content: Bytes, position: int, kind: str) -> None:
        self._bytes, self._position, self._fields = content, position, fields_of(kind)
        self._offsets = content.offsets(position - _SIGNED.unpack_from(content.data, position)[0], kind)
        content.spend(64)

    def _extent(self, name: str, item_size: int) -> tuple[int, int]:
        """Where a vector's elements start, and how many there are."""
        if name not in self._offsets:
            return 0, 0
        start = self._bytes.follow(self._position + self._offsets[name])
        (count,) = _UNSIGNED.unpack_from(self._bytes.data, start)
        if start + 4 + count * item_size > self._bytes.size:
            raise damaged("a list runs past its end")
        return start + 4, count

    def number(self, name: str) -> Any:
        field, offset = self._fields[name], self._offsets.get(name)
        return field.packer.unpack_from(self._bytes.data, self._position + offset)[0] if offset else field.default

    def numbers(self, name: str) -> tuple[Any, ...]:
        if name not in self._offsets:
            return ()
        packer = self._fields[name].packer
        start, count = self._extent(name, packer.size)
        self._bytes.spend(count)
        return struct.unpack_from(f"<{count}{packer.format[-1]}", self._bytes.data, start)

    def view(self, name: str) -> Array:
        """A vector of bytes, without a copy."""
        return self._bytes.view(*self._extent(name, 1))

    def text(self, name: str) -> str:
        start, count = self._extent(name, 1)
        self._bytes.spend(count)
        return self._bytes.data[start : start + count].decode(errors="replace")

    def table(self, name: str, kind: str) -> Table | None:
        offset = self._offsets.get(name)
        return Table(self._bytes, self._bytes.follow(self._position + offset), kind) if offset else None

    def tables(self, name: str, kind: str) -> list[Table]:
        start, count = self._extent(name, 4)
        return [Table(self._bytes, self._bytes.follow(start + 4 * n), kind) for n in range(count)]

    def values(self) -> dict[str, Any]:
        """Every field of a table that holds no other tables. A vector is an array of its own type."""
        return {
            name: self._array(name) if field.is_vector else self.number(name) if field.packer else self.text(name)
            for name, field in self._fields.items()
        }

    def _array(self, name: str) -> Array:
        return np.array(self.numbers(name), self._fields[name].packer.format)
