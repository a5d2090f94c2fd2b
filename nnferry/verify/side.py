"""One of the two models of a comparison, with whatever can run it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from nnferry.engines.base import EngineUnavailable, Runtime, RuntimeOptions
from nnferry.engines.harness import Harness, Sketch, Wiring
from nnferry.engines.isolated import Isolated
from nnferry.engines.registry import ENGINE_OF, ENGINES, open_runtime
from nnferry.errors import Error
from nnferry.importers.reading import read_model
from nnferry.ir import Array, Model, Port, Value
from nnferry.ir.copying import copy_model
from nnferry.options import ImportOptions
from nnferry.verify import interpreter
from nnferry.verify.encodings import inner_encodings, real_values
from nnferry.verify.examiner import Examiner


class Side:
    """A model's file, run by its format's runtime in a child process, or failing that by our executor.

    `model` gives the ports. It is what was imported from the file, or with `is_imported` unset, written to it.
    """

    _host: type[Isolated | _Local] = Isolated

    def __init__(self, model: Model, path: Path, format: str, reading: ImportOptions, is_imported: bool = True) -> None:
        self.model = model
        self.path = path.absolute()
        self.format = format
        self.reading = reading
        self.weaker: str | None = None  # why the executor runs it
        self._is_imported = is_imported
        self._children: dict[object, Isolated | _Local] = {}

    @property
    def title(self) -> str:
        return interpreter.TITLE if self.weaker else ENGINES[ENGINE_OF[self.format]].title

    @property
    def driven(self) -> Model:
        """The model whose inputs `run` takes."""
        return self.model

    @cached_property
    def imported(self) -> Model:
        """The model as the file has it, which names every inner tensor."""
        return self.model if self._is_imported else read_model(self.path, self.reading)

    @property
    def inputs(self) -> list[Value]:
        return self.model.graph.inputs[: len(self.model.inputs)]

    @property
    def outputs(self) -> list[Value]:
        return self.model.graph.outputs[: len(self.model.outputs)]

    def start(self) -> None:
        """Begin to open the file, without waiting."""
        if not self.weaker and not ENGINES[ENGINE_OF[self.format]].is_installed:
            self.weaker = f"{self.title} is not installed (pip install {ENGINES[ENGINE_OF[self.format]].requirement})"
        self._child()

    def stand_in(self, why: str) -> None:
        self.close()
        self.weaker = why

    def check(self) -> None:
        """Raise unless the file opens."""
        self._child().call("check")

    def run(self, inputs: Sequence[Array], plain: bool = False) -> list[Array]:
        outputs: list[Array] = self._child(plain).call("run", inputs)
        return outputs

    def entering(self, inputs: list[Array]) -> list[Array]:
        """What `model` takes when `driven` is given `inputs`."""
        return inputs

    def sketch(self, inputs: Sequence[Array], names: tuple[str, ...]) -> dict[str, Sketch]:
        sketches: dict[str, Sketch] = self._child(True, names).call("sketch", inputs)
        return sketches

    def meets_nan(self, inputs: Sequence[Array]) -> bool:
        tensors = (tensor for source in self.model.sources for tensor in source.outputs if tensor)
        names = tuple(tensor.name for tensor in tensors if tensor.weights is None)
        return bool(self._child(True, names).call("meets_nan", inputs))

    def unstable(self, inputs: list[Array], tolerance: float) -> list[Array] | None:
        """See `Examiner.unstable`."""
        if "examiner" not in self._children:
            arguments = (self.path, self._loader(), wiring_of(self.model))
            self._children["examiner"] = self._host(interpreter.TITLE, Examiner, *arguments)
        masks: list[Array] | None = self._children["examiner"].call("unstable", self.entering(inputs), tolerance)
        return masks

    def close(self) -> None:
        while self._children:
            self._children.popitem()[1].close()

    def _child(self, plain: bool = False, exposed: tuple[str, ...] = ()) -> Isolated | _Local:
        key = (plain and not self.weaker, exposed)
        if key not in self._children:
            self._children[key] = self._host(self.title, Harness, *self._opening(*key))
        return self._children[key]

    def _loader(self) -> Callable[[], Model]:
        return partial(read_model, self.path, self.reading)

    def _opening(self, plain: bool, exposed: tuple[str, ...]) -> tuple[Callable[[], Runtime], Wiring]:
        if self.weaker:
            options = RuntimeOptions(exposed=exposed)
            return partial(interpreter.Interpreter, self.path, options, self._loader()), wiring_of(self.model)
        signature = self.model.signature if self._is_imported else self.reading.signature
        # The importer may have found the weights where the runtime would not look.
        is_pair = self._is_imported and self.format == "openvino"
        weights = next((file.absolute() for file in self.model.files[1:] if is_pair), None)
        settings = {"plain": plain, "exposed": exposed, "signature": signature, "weights": weights}
        return partial(open_runtime, ENGINE_OF[self.format], self.path, **settings), wiring_of(self.driven)


class CutSide(Side):
    """A part of a model. The runtime runs the whole, and shows the tensors where the part begins and ends."""

    @property
    def driven(self) -> Model:
        return self.model if self.weaker else self._whole

    @cached_property
    def _whole(self) -> Model:
        return read_model(self.path, replace(self.reading, inputs=(), outputs=()))

    def start(self) -> None:
        try:
            self.driven  # noqa: B018
        except Error:
            self.weaker = f"{self.title} cannot run a part of a model at other sizes"
        super().start()

    def run(self, inputs: Sequence[Array], plain: bool = False) -> list[Array]:
        arrays = super().run(inputs, plain)
        return [self._as_imported(*each) for each in zip(arrays, self.model.outputs, self.outputs)]

    def entering(self, inputs: list[Array]) -> list[Array]:
        if self.weaker:
            return inputs
        arrays = {name: array for port, array in zip(self._whole.inputs, inputs) for name in port.names}
        if inner := self._inner_inputs:
            arrays.update(zip((port.name for port in inner), super().run(inputs)[len(self.model.outputs) :]))
        return [self._as_imported(arrays[port.name], port, x) for port, x in zip(self.model.inputs, self.inputs)]

    @property
    def _inner_inputs(self) -> list[Port]:
        outer = {name for port in self._whole.inputs for name in port.names}
        return [port for port in self.model.inputs if port.name not in outer]

    def _opening(self, plain: bool, exposed: tuple[str, ...]) -> tuple[Callable[[], Runtime], Wiring]:
        if self.weaker:
            return super()._opening(plain, exposed)
        shown = [*self.model.outputs, *self._inner_inputs]
        opening, wiring = super()._opening(plain, (*(port.name for port in shown), *exposed))
        return opening, replace(wiring, outputs=[port.names for port in shown], is_cut=True)

    def _as_imported(self, array: Array, port: Port, value: Value) -> Array:
        if value.type.is_float:
            array = real_values(array, inner_encodings(self.model).get(port.name))
        return array.astype(value.dtype.numpy, copy=False)


class _Local:
    """Stands for `Isolated` where the object has to be in this process."""

    def __init__(self, title: str, build: Callable[..., object], *arguments: object) -> None:
        self._build = partial(build, *arguments)
        self._held: object = None

    def call(self, method: str, *arguments: object) -> Any:
        self._held = self._held or self._build()
        return getattr(self._held, method)(*arguments)

    def close(self) -> None:
        if isinstance(self._held, Harness):
            self._held.close()
        self._held = None


class MemorySide(Side):
    """A model that is in no file, so that only our executor can run it."""

    _host = _Local

    def __init__(self, model: Model) -> None:
        super().__init__(model, Path(model.name), "", ImportOptions())
        self.weaker = "the model to compare with is in no file"

    def _loader(self) -> Callable[[], Model]:
        return partial(copy_model, self.model)


class BrowserSide(Side):
    """A WebNN module. The browser is a process of its own already."""

    _host = _Local

    def __init__(self, model: Model, path: Path, browser: Path | None) -> None:
        super().__init__(model, path, "webnn", ImportOptions())
        self._browser = browser

    @property
    def title(self) -> str:
        return "WebNN"

    def start(self) -> None:
        if self._browser is None:
            raise EngineUnavailable("no browser was found", "name one that has WebNN with --browser")

    def run(self, inputs: Sequence[Array], plain: bool = False) -> list[Array]:
        return super().run(inputs)

    def sketch(self, inputs: Sequence[Array], names: tuple[str, ...]) -> dict[str, Sketch]:
        raise EngineUnavailable("a browser does not show inner tensors")

    def _opening(self, plain: bool, exposed: tuple[str, ...]) -> tuple[Callable[[], Runtime], Wiring]:
        from nnferry.engines import browser

        return partial(browser.Adapter, self.path, RuntimeOptions(browser=self._browser)), wiring_of(self.model)


def side_of(model: Model, reading: ImportOptions) -> Side:
    if model.path is None or model.format is None:
        return MemorySide(model)
    return (CutSide if reading.inputs or reading.outputs else Side)(model, model.path, model.format, reading)


def wiring_of(model: Model) -> Wiring:
    states = [(state.name, state.initial.array()) for state in model.states]
    return Wiring([port.names for port in model.inputs], [port.names for port in model.outputs], states)
