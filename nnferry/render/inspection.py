"""An Inspection as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from nnferry.render.text import printable

if TYPE_CHECKING:
    from nnferry.api.inspect import Inspection, TensorInfo

_MAX_PROPERTY = 100


def render_inspection(found: Inspection) -> str:
    work = "depend on the free dimensions" if found.multiply_adds is None else f"{found.multiply_adds:,}"
    properties = {
        key: text[:_MAX_PROPERTY] + "..." * (len(text) > _MAX_PROPERTY) for key, text in found.properties.items()
    }
    lines = [
        f"format: {found.format}",
        *([f"signatures: {', '.join(found.signatures)}"] if len(found.signatures) > 1 else []),
        *_section("inputs", _types(found.inputs)),
        *_section("outputs", _types(found.outputs)),
        *_section("state", _types(found.states)),
        *_section(f"operators ({sum(found.operators.values())})", found.operators),
        *_section("not supported", found.unsupported),
        *(
            line
            for key, rows in found.unsupported_signatures.items()
            for line in _section(f"not supported in the signature {key}", rows)
        ),
        *_section("properties", properties),
        *([f"preprocessing: {found.preprocessing}"] if found.preprocessing else []),
        f"parameters: {found.parameters:,}",
        f"multiply-adds: {work}",
    ]
    return "\n".join(map(printable, lines))


def _types(tensors: Sequence[TensorInfo]) -> dict[str, str]:
    return {t.name: t.dtype if t.shape is None else f"{t.dtype}[{','.join(map(str, t.shape))}]" for t in tensors}


def _section(title: str, rows: Mapping[str, object]) -> Iterator[str]:
    if rows:
        width = min(max(map(len, rows)), 40)
        yield f"{title}:"
        yield from (f"  {name:{width}}  {text}" for name, text in rows.items())
