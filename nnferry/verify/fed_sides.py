"""The two models of a comparison, cut at their random tensors."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property

from nnferry.engines.base import EngineError, EngineUnavailable
from nnferry.ir import Array, Model
from nnferry.verify.calls import is_not_finite
from nnferry.verify.draws import Draw, named_results, with_noise_as_inputs
from nnferry.verify.side import Side

SAMPLED_INPUTS = 2  # on which distributions are compared


class FedSide(Side):
    """A side whose random tensors are further inputs, and whose random nodes' operands are further outputs."""

    runs_alone = False

    def __init__(self, side: Side, draws: Sequence[Draw], matches: Mapping[str, str]) -> None:
        """`matches` has this file's name for each tensor of the first model's `draws`."""
        self.side = side
        self.noise = {name: matches[name] for draw in draws for name in draw.results}
        given = {port.name for port in side.model.outputs}
        self._operands = {f"{name}/operand" if name in given else name: matches[name] for name in _operands(draws)}
        super().__init__(self._fed(side.model), side.path, side.format, side.import_options)
        self.weaker = side.weaker

    def _fed(self, model: Model) -> Model:
        return with_noise_as_inputs(model, self.noise, self._operands)

    @cached_property
    def imported(self) -> Model:
        return self._fed(self.side.imported)

    @cached_property
    def _names(self) -> dict[str, str]:
        """What the file calls each of these tensors."""
        values = named_results(self.side.imported)
        return {name: values[name].name or name for name in (*self.noise.values(), *self._operands.values())}

    @property
    def title(self) -> str:
        return self.side.title

    def close(self) -> None:
        self.side.close()

    def run(self, inputs: Sequence[Array], plain: bool = False) -> list[Array]:
        return self.run_cut(inputs, (), None, plain)[0]

    def run_inside(
        self, inputs: Sequence[Array], names: Sequence[str], fed: Mapping[str, Array] | None = None, plain: bool = True
    ) -> tuple[list[Array], dict[str, Array]]:
        return self.run_cut(inputs, names, fed, plain)

    def run_cut(
        self, inputs: Sequence[Array], names: Sequence[str], fed: Mapping[str, Array] | None, plain: bool
    ) -> tuple[list[Array], dict[str, Array]]:
        return self.run_with(self.entering(list(inputs)), names, fed, plain)

    def run_with(
        self, inputs: Sequence[Array], names: Sequence[str], fed: Mapping[str, Array] | None, plain: bool
    ) -> tuple[list[Array], dict[str, Array]]:
        """`inputs` end with the noise, or else the model draws its own. The tensors include what it drew itself."""
        count = len(self.side.inputs)
        noise = {self._names[name]: array for name, array in zip(self.noise.values(), inputs[count:])}
        shown = list(dict.fromkeys([*self._names.values(), *names]))
        outputs, tensors = self.side.run_cut(inputs[:count], shown, {**noise, **(fed or {})}, plain)
        if missing := set(self._names.values()) - tensors.keys():
            raise EngineUnavailable(f'{self.title} does not show the tensor "{min(missing)}"')
        for name, array in noise.items():
            if (own := tensors[name].shape) != array.shape:
                raise EngineError(f'the noise "{name}" has the shape {list(own[1:])}, not {list(array.shape[1:])}')
        outputs += [tensors[self._names[name]] for name in self._operands.values()]
        given = dict(zip(self.inputs[count:], inputs[count:]))
        drawn = {name: tensors[self._names[match]] for name, match in self.noise.items()}
        return [given.get(value, array) for value, array in zip(self.outputs, outputs)], tensors | drawn


class DrawingSide(FedSide):
    """The first model. It draws once for each set of inputs, and is given those numbers from then on."""

    def __init__(self, side: Side, draws: Sequence[Draw]) -> None:
        super().__init__(side, draws, {name: name for name in tensors_of(draws)})
        self.tried: list[list[Array]] = []  # the first few inputs on which it ran well
        self._drawn: dict[bytes, list[Array]] = {}  # the inputs with their noise

    @property
    def driven(self) -> Model:
        return self.side.model

    def run(self, inputs: Sequence[Array], plain: bool = False) -> list[Array]:
        if _key(inputs) in self._drawn:
            return super().run(inputs, plain)
        outputs, tensors = self.run_with(inputs, (), None, plain)
        entering = [*inputs, *(tensors[name] for name in self.noise)]
        if len(set(map(len, entering))) > 1:  # of noise whose shape changes, only the last call's is at hand
            if self.model.states:
                raise EngineUnavailable("the noise changes its shape from call to call")
            entering, outputs = ([array[-1:] for array in arrays] for arrays in (entering, outputs))
        self._drawn[_key(inputs)] = entering
        if len(self.tried) < SAMPLED_INPUTS and not any(map(is_not_finite, outputs)):
            self.tried.append(list(inputs))
        return outputs

    def entering(self, inputs: list[Array]) -> list[Array]:
        if _key(inputs) not in self._drawn:
            self.run(inputs)
        return self._drawn[_key(inputs)]


def _key(inputs: Sequence[Array]) -> bytes:
    return b"".join(hashlib.sha256(str(x.shape).encode() + x.tobytes()).digest() for x in inputs)


def _operands(draws: Sequence[Draw]) -> list[str]:
    noise = {name for draw in draws for name in draw.results}
    return list(dict.fromkeys(name for draw in draws for name in draw.operands if name not in noise))


def tensors_of(draws: Sequence[Draw]) -> list[str]:
    return [name for draw in draws for name in (*draw.results, *draw.operands)]
