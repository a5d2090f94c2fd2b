"""The small models that the tests have, all together."""

import functools

import onnx

import nnferry
from tests.helpers.mutations import seed_files
from tests.helpers.operator_cases import CASES
from tests.helpers.oracles import READABLE
from tests.helpers.random_graphs import random_graph

_RANDOM_GRAPHS = 20


@functools.cache
def _operator_models():
    return {name: case.model() for name, case in CASES.items()}


def small_models(folder):
    """Pairs of a name and a model: every operator in its forms, small networks of each format, and random graphs."""
    yield from _operator_models().items()
    paths = [path for format in READABLE for path in seed_files(format, folder)]
    for seed in range(_RANDOM_GRAPHS):
        paths.append(folder / f"random_{seed}.onnx")
        onnx.save(random_graph(seed)[0], paths[-1])
    yield from ((path.name, nnferry.load(path)) for path in paths)
