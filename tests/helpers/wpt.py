"""The W3C's WebNN conformance cases in ../shared, built as IR."""

import functools
import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnferry.ir import DType, TensorType, Value
from tests.helpers.graphs import model_of
from tests.helpers.webnn_operators import OPERATORS

FOLDER = Path(__file__).parents[3] / "shared" / "reference" / "webnn" / "wpt"
# Where one number stands for a whole result, the W3C compares only so many elements.
_COMPARED_OF_UNIFORM = 1000


def _array(tensor):
    dtype, shape, data = np.dtype(tensor["descriptor"]["dataType"]), tensor["descriptor"]["shape"], tensor["data"]
    number = float if dtype.kind == "f" else int
    with np.errstate(over="ignore"):
        if not isinstance(data, list):
            return np.broadcast_to(np.array(number(data), dtype), shape)
        return np.array([number(item) for item in data], dtype).reshape(shape)


def _ordinals(array):
    """Neighbouring floats become neighbouring integers."""
    if array.dtype.kind != "f":
        return array.astype(object)
    magnitude = np.abs(array).view(f"u{array.itemsize}").astype(np.int64)
    return np.where(array < 0, -magnitude, magnitude)


@dataclass(frozen=True)
class WptCase:
    file: str
    spec: dict

    @property
    def name(self):
        return self.spec["name"]

    @property
    def passes_in_chromium(self):
        return self.spec["chromium153"] == "pass"

    @property
    def size(self):
        return sum(math.prod(tensor["descriptor"]["shape"]) for tensor in self.spec["inputs"].values())

    @property
    def inputs(self):
        return [_array(tensor) for tensor in self.spec["inputs"].values() if not tensor.get("constant")]

    @property
    def expected(self):
        return [_array(tensor) for tensor in self.spec["expectedOutputs"].values()]

    def model(self):
        return model_of(self._build, *(TensorType(DType.of(array.dtype), array.shape) for array in self.inputs))

    def _build(self, b, *inputs):
        remaining = iter(inputs)
        values = {
            name: b.constant(_array(tensor)) if tensor.get("constant") else next(remaining)
            for name, tensor in self.spec["inputs"].items()
        }

        def resolved(item):
            if isinstance(item, list):
                return [resolved(part) for part in item]
            return values.get(item, item) if isinstance(item, str) else item

        for operator in self.spec["operators"]:
            given = [pair for argument in operator["arguments"] for pair in argument.items()]
            arguments = [resolved(item) for key, item in given if key != "options"]
            options = {key: resolved(item) for key, item in dict(given).get("options", {}).items()}
            results, names = OPERATORS[operator["name"]](b, *arguments, **options), operator["outputs"]
            values.update([(names, results)] if isinstance(results, Value) else zip(names, results))
        return [values[name] for name in self.spec["expectedOutputs"]]

    def failure(self, results):
        """How the results miss the case's tolerance, or None."""
        metric, allowed = self.spec["tolerance"]["metric"], self.spec["tolerance"]["value"]
        for got, want, tensor in zip(results, self.expected, self.spec["expectedOutputs"].values(), strict=True):
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
            count = None if isinstance(tensor["data"], list) else _COMPARED_OF_UNIFORM
            got, want = got.flat[:count], want.flat[:count]
            differs = (got != want) & ~((got != got) & (want != want))
            measure = _ordinals if metric == "ULP" else lambda array: array.astype(np.float64)
            error = np.abs(measure(got[differs]) - measure(want[differs])).max(initial=0)
            if not error <= allowed:
                return f"{error:g} {metric}, above {allowed:g}"
        return None


@functools.cache
def wpt_cases(pattern="*"):
    """The cases without `skip` of the files that match; none where ../shared is absent."""
    files = sorted(FOLDER.glob(f"{pattern}.json"))
    return [WptCase(file.stem, spec) for file in files for spec in json.loads(file.read_text()) if "skip" not in spec]
