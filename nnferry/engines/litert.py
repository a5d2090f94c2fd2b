"""LiteRT's interpreter, with XNNPACK unless it is opened plain."""

from __future__ import annotations

from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nnferry.engines.base import EngineError, EngineOptions, TensorInfo
from nnferry.engines.file_engine import Array, FileEngine


class LiteRTEngine(FileEngine):
    title = "LiteRT"

    def _open(self, options: EngineOptions) -> None:
        self._options = options
        self._content = None
        if options.cut:
            from nnferry.engines.cutting.tflite import cut

            self._content = cut(self.path, options.signature, options.exposed, options.cut)
        self._start()
        signatures = self._interpreter.get_signature_list()
        if options.signature is not None and options.signature not in signatures:
            raise EngineError(f'{self.path.name} has no signature "{options.signature}"')
        # Only the wrapper reaches a subgraph's own inputs and outputs in their order, and its inner tensors.
        subgraphs = {key: self._wrapper.GetSubgraphIndexFromSignature(key) for key in signatures}
        key = options.signature or next((key for key, index in subgraphs.items() if index == 0), None)
        self._subgraph = subgraphs.get(key, 0)
        signature = self._wrapper.GetSignatureDefs().get(key, {"inputs": {}, "outputs": {}})
        if self._subgraph == 0:
            self._sources, self._sinks = list(self._wrapper.InputIndices()), list(self._wrapper.OutputIndices())
        else:
            self._sources, self._sinks = list(signature["inputs"].values()), list(signature["outputs"].values())
        if options.exposed:
            count = self._wrapper.NumTensors(self._subgraph)
            indices = {self._wrapper.TensorName(index, self._subgraph): index for index in range(count)}
            found = (indices[name] for name in dict.fromkeys(options.exposed) if name in indices)
            self._sinks += [index for index in found if index not in self._sinks]
        self.inputs = [self._tensor_info(int(index), signature["inputs"]) for index in self._sources]
        self.outputs = [self._tensor_info(int(index), signature["outputs"]) for index in self._sinks]

    def _start(self) -> None:
        keeps_all = bool(self._options.exposed) and not self._options.cut
        is_plain = self._options.plain or keeps_all  # a delegate keeps inner tensors to itself
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if is_plain else OpResolverType.AUTO
        self._interpreter = Interpreter(
            None if self._content else str(self.path),
            self._content,
            num_threads=self._options.threads,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=keeps_all,
        )
        self._wrapper: Any = self._interpreter._interpreter
        self._shapes: list[tuple[int, ...]] | None = None

    def _tensor_info(self, index: int, keys: dict[str, int]) -> TensorInfo:
        name = self._wrapper.TensorName(index, self._subgraph)
        sizes = self._wrapper.TensorSizeSignature(index, self._subgraph)
        dtype = _widened(self._dtype(index))
        names = (name, *(key for key, tensor in keys.items() if tensor == index and key != name))
        return TensorInfo(names, tuple(int(size) if size >= 0 else None for size in sizes), dtype)

    def _dtype(self, index: int) -> np.dtype[Any]:
        try:
            kind = self._wrapper.TensorType(index, self._subgraph)
        except ValueError:
            # LiteRT needs this for bfloat16. Under Python 3.11 it takes a second to load, so others do without.
            import ml_dtypes  # noqa: F401

            kind = self._wrapper.TensorType(index, self._subgraph)
        dtype: np.dtype[Any] = np.dtype(kind)
        return dtype

    def _run(self, values: list[Array]) -> list[Array]:
        shapes = [value.shape for value in values]
        if shapes != self._shapes:
            self._shapes = None
            for index, shape in zip(self._sources, shapes):
                if tuple(self._wrapper.TensorSize(int(index), self._subgraph)) != shape:
                    self._wrapper.ResizeInputTensor(int(index), np.array(shape, np.int32), False, self._subgraph)
            self._wrapper.AllocateTensors(self._subgraph)
            self._shapes = shapes
        for index, value in zip(self._sources, values):
            stored = self._dtype(int(index))
            self._wrapper.SetTensor(
                int(index), value if _widened(stored) == stored else value.astype(stored), self._subgraph
            )
        self._wrapper.Invoke(self._subgraph)
        results = [np.asarray(self._wrapper.GetTensor(int(index), self._subgraph)) for index in self._sinks]
        return [result.astype(_widened(result.dtype), copy=False) for result in results]

    def reset(self) -> None:
        # reset_all_variables() would leave resource variables as they are.
        self._start()


def _widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype.name == "bfloat16" else dtype
