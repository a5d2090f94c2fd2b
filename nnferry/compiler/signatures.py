"""Which of a model's other signatures go into its file, and the variables that they share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from nnferry.errors import UnsupportedError
from nnferry.formats.tflite import needs_flex
from nnferry.ir import Model


def with_signatures(model: Model, compile: Callable[[Model], Model]) -> tuple[Model, list[Model], list[str]]:
    """The model, those of its other signatures that compile, and a note on each that is left out.

    A variable is state in all of them if any of them assigns it.
    """
    kept, notices = model.other_signatures, []
    while True:
        shared = _assigned(model, *kept)
        compiled, remaining = [], []
        for other in kept:
            try:
                _refuse_flex(other, model)
                compiled.append(compile(sharing(replace(other, is_as_in_file=False), shared)))
                remaining.append(other)
            except UnsupportedError as error:
                rows = [" ".join(row.split()) for row in error.message.splitlines()]
                notices.append(f'left out the signature "{other.signature}": {"; ".join(rows[1:] or rows)}')
        kept = remaining
        if _assigned(model, *kept) == shared:
            return sharing(model, shared), compiled, notices


def _assigned(*models: Model) -> set[str]:
    return {state.name for model in models for state in model.states}


def sharing(model: Model, names: set[str]) -> Model:
    """The model with these variables as state."""
    again = model.sharing and model.sharing(names)
    return replace(model, graph=again.graph, states=again.states) if again else model


def _refuse_flex(other: Model, first: Model) -> None:
    """One signature must not make the whole file need TensorFlow."""
    names = [node.op.name for node in other.graph.walk() if needs_flex(node.op)]
    if names and not any(needs_flex(node.op) for node in first.graph.walk()):
        raise UnsupportedError(f"it needs the Flex delegate for {', '.join(dict.fromkeys(names))}")
