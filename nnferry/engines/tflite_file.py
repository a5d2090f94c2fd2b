"""What the engines share whose runtime neither lists a TFLite file's tensors nor says in its errors what it lacks."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nnferry.engines.base import EngineError, TensorInfo
from nnferry.formats.tflite import TYPE_CODES, schema
from nnferry.support.records import frozen

_DTYPES = {code: dtype for dtype, code in TYPE_CODES.items()}
_CHATTER = re.compile(r"INFO|WARNING|Warning|[IW]0000|└|\s|$")


@frozen
class Entry:
    """A subgraph's inputs and outputs, at the sizes that the file has. The last name of each is its signature's."""

    signature: str | None
    is_first: bool
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


def entry_of(data: bytes, signature: str | None) -> Entry:
    """That of the signature, or of the first subgraph."""
    model = schema("Model").Model.GetRootAs(data)
    signatures = {each.SignatureKey().decode(): each for each in _items(model, "SignatureDefs")}
    if signature is not None and signature not in signatures:
        raise EngineError(f'the file has no signature "{signature}"')
    key = signature or next((key for key, each in signatures.items() if each.SubgraphIndex() == 0), None)
    index = 0 if key is None else signatures[key].SubgraphIndex()
    subgraph = model.Subgraphs(index)

    def side(field: str) -> list[TensorInfo]:
        keys = {} if key is None else {each.TensorIndex(): each.Name() for each in _items(signatures[key], field)}
        return [_info(subgraph.Tensors(n), keys.get(n)) for n in _items(subgraph, field)]

    return Entry(key, index == 0, side("Inputs"), side("Outputs"))


def _items(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(n) for n in range(getattr(table, f"{field}Length")())]


def _info(tensor: Any, key: bytes | None) -> TensorInfo:
    names = dict.fromkeys(name.decode(errors="replace") for name in (tensor.Name(), key) if name)
    return TensorInfo(tuple(names), tuple(_items(tensor, "Shape")), _DTYPES[tensor.Type()].numpy)


@contextmanager
def reasons_from_stderr() -> Iterator[None]:
    """Keep what the runtime prints from the terminal, and make it the message if the runtime fails."""
    with tempfile.TemporaryFile() as log:
        terminal = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield
        except RuntimeError as error:
            log.seek(0)
            lines = [line for line in log.read().decode(errors="replace").splitlines() if not _CHATTER.match(line)]
            raise RuntimeError(" ".join(dict.fromkeys(lines)) or str(error)) from error
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
