"""One of the two models of a comparison, with whatever can run it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from nnferry.engines.base import Engine, EngineError, EngineOptions, EngineUnavailable, TensorInfo
from nnferry.engines.isolated import IsolatedEngine
from nnferry.engines.matched import Interface, MatchedEngine
from nnferry.engines.registry import EngineSpec, engine_for, open_engine
from nnferry.errors import Error
from nnferry.importers.reading import read_model
from nnferry.ir import Array, Model, Port, Value
from nnferry.options import ImportOptions
from nnferry.verify.calls import run_calls
from nnferry.verify.encodings import inner_encodings, real_values

_Key = tuple[bool, tuple[str, ...], tuple[TensorInfo, ...]]  # plain, exposed and cut

P = ParamSpec("P")
T = TypeVar("T")


class Side:
    """A model's file, run by its format's runtime in a child process, or failing that by our executor.

    `model` gives the interface. It is what was imported from the file, or with `is_imported` unset, written to it.
    """

    can_cut = True  # whether its engine shows inner tensors, and takes values for them
    runs_alone = True  # whether `run` only waits for a child process, so that the other side may run meanwhile

    def __init__(
        self, model: Model, path: Path, format: str | None, import_options: ImportOptions, is_imported: bool = True
    ) -> None:
        self.model = model
        self.path = path.absolute()
        self.format = format
        self.import_options = import_options
        self.weaker: str | None = None  # why the executor runs it
        self._is_imported = is_imported
        self._source: Model | Path = self.path
        self._engines: dict[_Key, Engine] = {}

    @property
    def spec(self) -> EngineSpec:
        return engine_for(None if self.weaker else self.format)

    @property
    def title(self) -> str:
        return self.spec.title

    @property
    def driven(self) -> Model:
        """The model whose inputs `run` takes."""
        return self.model

    @cached_property
    def imported(self) -> Model:
        """The model as the file has it, which names every inner tensor."""
        return self.model if self._is_imported else read_model(self.path, self.import_options)

    @property
    def inputs(self) -> list[Value]:
        return self.model.graph.inputs[: len(self.model.inputs)]

    @property
    def outputs(self) -> list[Value]:
        return self.model.graph.outputs[: len(self.model.outputs)]

    def start(self) -> None:
        """Begin to open the file, without waiting."""
        spec = engine_for(self.format)
        if not self.weaker and not spec.is_installed:
            self.weaker = f"{spec.title} is not installed (pip install {spec.requirement})"
        self._engine()

    def stand_in(self, why: str) -> None:
        self.close()
        self.weaker = why

    def check(self) -> None:
        """Raise unless the file opens."""
        self._engine().inputs  # noqa: B018

    def run(self, inputs: Sequence[Array], plain: bool = False) -> list[Array]:
        return self._own(self._engine(plain).apply(run_calls, inputs))

    def apply(self, function: Callable[Concatenate[Engine, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function` on the engine, in its process."""
        return self._engine().apply(function, *args, **kwargs)

    def apply_plainly(self, function: Callable[Concatenate[Engine, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The same without the runtime's own fusions."""
        return self._engine(True).apply(function, *args, **kwargs)

    def entering(self, inputs: list[Array]) -> list[Array]:
        """What `model` takes when `driven` is given `inputs`."""
        return inputs

    def run_inside(
        self, inputs: Sequence[Array], names: Sequence[str], fed: Mapping[str, Array] | None = None, plain: bool = True
    ) -> tuple[list[Array], dict[str, Array]]:
        """The outputs, and those of the inner tensors that the engine shows. The users of `fed` get these values."""
        try:
            return self.run_cut(inputs, names, fed, plain)
        except EngineError as error:
            # A custom operator may run only in a delegate, and a fusion may fail on a cut file.
            if self.weaker or isinstance(error, EngineUnavailable) or self.driven is not self.model:
                raise
            self.stand_in(f"{self.title} cannot run {self.path.name} a layer at a time")
            return self.run_cut(inputs, names, fed, plain)

    def run_cut(
        self, inputs: Sequence[Array], names: Sequence[str], fed: Mapping[str, Array] | None, plain: bool
    ) -> tuple[list[Array], dict[str, Array]]:
        """The same, without letting our executor stand in."""
        if not self.can_cut:
            raise EngineUnavailable(f"{self.title} does not show inner tensors")
        declared = {value.name: value.shape for node in self.imported.graph.nodes() for value in node.outputs}
        cut = tuple(
            TensorInfo((name,), tuple(n if isinstance(n, int) else None for n in declared[name]), array.dtype)
            for name, array in (fed or {}).items()
        )
        engine = self._engine(plain, tuple(names), cut)
        arrays = engine.apply(run_calls, [*inputs, *(fed or {}).values()])
        return self._own(arrays), {name: array for port, array in zip(engine.outputs, arrays) for name in port.names}

    def _own(self, arrays: list[Array]) -> list[Array]:
        """The outputs of `model`, among what the engine gave."""
        return arrays[: len(self.outputs)]

    def close(self) -> None:
        while self._engines:
            self._engines.popitem()[1].close()

    def _engine(self, plain: bool = False, exposed: tuple[str, ...] = (), cut: tuple[TensorInfo, ...] = ()) -> Engine:
        key = (plain and not self.weaker, exposed, cut)
        if key not in self._engines:
            # Each open model takes memory and a process.
            for other in [other for other in self._engines if other[1] and exposed]:
                self._engines.pop(other).close()
            options, interface = self._settings(*key[:2])
            options = replace(options, cut=cut)
            open = partial(open_engine, self.spec.name, self._source, options)
            # Our executor has the model's interface already.
            matched = (
                open
                if self.weaker or not engine_for(self.format).format
                else partial(MatchedEngine, open, interface, options)
            )
            self._engines[key] = self._host(self.title, matched)
        return self._engines[key]

    def _host(self, title: str, open: Callable[[], Engine]) -> Engine:
        return IsolatedEngine(title, open)

    def _settings(self, plain: bool, exposed: tuple[str, ...]) -> tuple[EngineOptions, Interface]:
        if self.weaker:
            return EngineOptions(plain=True, exposed=exposed, import_options=self.import_options), Interface.of(
                self.model
            )
        signature = self.model.signature if self._is_imported else self.import_options.signature
        # The importer may have found the weights where the runtime would not look.
        is_pair = self._is_imported and self.format == "openvino"
        weights = next((file.absolute() for file in self.model.files[1:] if is_pair), None)
        has_state = bool(self.model.states)
        options = EngineOptions(plain, exposed=exposed, has_state=has_state, signature=signature, weights=weights)
        return options, Interface.of(self.driven)


class CutSide(Side):
    """A part of a model. The runtime runs the whole, and shows the tensors where the part begins and ends."""

    @property
    def driven(self) -> Model:
        return self.model if self.weaker else self._whole

    @cached_property
    def _whole(self) -> Model:
        return read_model(self.path, replace(self.import_options, inputs=(), outputs=()))

    def start(self) -> None:
        try:
            self.driven  # noqa: B018
        except Error:
            self.weaker = f"{self.title} cannot run a part of a model at other sizes"
        super().start()

    def _own(self, arrays: list[Array]) -> list[Array]:
        return [self._as_imported(*each) for each in zip(arrays, self.model.outputs, self.outputs)]

    def entering(self, inputs: list[Array]) -> list[Array]:
        if self.weaker:
            return inputs
        arrays = {name: array for port, array in zip(self._whole.inputs, inputs) for name in port.names}
        if inner := self._inner_inputs:
            shown = self._engine().apply(run_calls, inputs)[len(self.model.outputs) :]
            arrays.update(zip((port.name for port in inner), shown))
        return [self._as_imported(arrays[port.name], port, x) for port, x in zip(self.model.inputs, self.inputs)]

    @property
    def _inner_inputs(self) -> list[Port]:
        outer = {name for port in self._whole.inputs for name in port.names}
        return [port for port in self.model.inputs if port.name not in outer]

    def _settings(self, plain: bool, exposed: tuple[str, ...]) -> tuple[EngineOptions, Interface]:
        if self.weaker:
            return super()._settings(plain, exposed)
        shown = [*self.model.outputs, *self._inner_inputs]
        options, interface = super()._settings(plain, (*(port.name for port in shown), *exposed))
        return options, replace(interface, outputs=[port.names for port in shown], is_cut=True)

    def _as_imported(self, array: Array, port: Port, value: Value) -> Array:
        if value.type.is_float:
            array = real_values(array, inner_encodings(self.model).get(port.name))
        return array.astype(value.dtype.numpy, copy=False)


class BackEndSide(Side):
    """A converted file on the back end that it was written for. Nothing stands in for that."""

    can_cut = False

    def __init__(self, model: Model, path: Path, reading: ImportOptions, engine: EngineSpec) -> None:
        super().__init__(model, path, engine.format, reading, is_imported=False)
        self._spec = engine

    @property
    def spec(self) -> EngineSpec:
        return self._spec

    def start(self) -> None:
        if not self._spec.is_installed:
            raise EngineUnavailable("it is not installed", f"pip install {self._spec.requirement}")
        if not all(value.type.is_static for value in self.inputs):
            raise EngineUnavailable("the model has free dimensions")
        self._engine()

    def run(self, inputs: Sequence[Array], plain: bool = False) -> list[Array]:
        return super().run(inputs)


class _LocalSide(Side):
    """Its engines are in this process, and open when they are first used."""

    runs_alone = False

    def start(self) -> None:
        pass

    def _host(self, title: str, open: Callable[[], Engine]) -> Engine:
        return open()


class MemorySide(_LocalSide):
    """A model that is in no file, so that only our executor can run it."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, Path(model.name), None, ImportOptions())
        self.weaker, self._source = "the model to compare with exists only in memory", model


class BrowserSide(_LocalSide):
    """A WebNN module. The browser is a process of its own already."""

    can_cut = False

    def __init__(self, model: Model, path: Path, browser: Path | None) -> None:
        super().__init__(model, path, "webnn", ImportOptions())
        self._browser = browser

    def run(self, inputs: Sequence[Array], plain: bool = False) -> list[Array]:
        return super().run(inputs)

    def _settings(self, plain: bool, exposed: tuple[str, ...]) -> tuple[EngineOptions, Interface]:
        return EngineOptions(browser=self._browser), Interface.of(self.model)


def side_of(model: Model, import_options: ImportOptions) -> Side:
    if model.path is None or model.format is None:
        return MemorySide(model)
    return (CutSide if import_options.inputs or import_options.outputs else Side)(
        model, model.path, model.format, import_options
    )
