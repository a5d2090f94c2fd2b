"""LiteRT for Microcontrollers, with its reference kernels."""

from __future__ import annotations

from tflite_micro.python.tflite_micro import runtime

from nnferry.engines.base import EngineError, EngineOptions
from nnferry.engines.file_engine import Array, FileEngine
from nnferry.engines.tflite_file import entry_of, reasons_from_stderr

# Only the pages that a model uses are ever touched.
_ARENA_BYTES = 2**30


class MicroEngine(FileEngine):
    title = "LiteRT for Microcontrollers"

    def _open(self, options: EngineOptions) -> None:
        self._data = self.path.read_bytes()
        entry = entry_of(self._data, options.signature)
        if not entry.is_first:
            raise EngineError(f"{self.title} runs only the first signature of {self.path.name}")
        self.inputs, self.outputs = entry.inputs, entry.outputs
        self.reset()

    def _run(self, values: list[Array]) -> list[Array]:
        with reasons_from_stderr():
            for position, value in enumerate(values):
                self._interpreter.set_input(value, position)
            self._interpreter.invoke()
            return [self._interpreter.get_output(position) for position in range(len(self.outputs))]

    def reset(self) -> None:
        with reasons_from_stderr():
            self._interpreter = runtime.Interpreter.from_bytes(self._data, arena_size=_ARENA_BYTES)
