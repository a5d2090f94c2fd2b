"""A quick slice of what benchmarks/random_graphs.py runs."""

import pytest

from tests.helpers.directions import faults_of
from tests.helpers.random_graphs import random_graph


@pytest.mark.parametrize("seed", [*range(16), 161])
def test_random_graph_in_all_directions(seed):
    assert faults_of(seed) == {}


def test_a_seed_gives_one_graph():
    assert random_graph(3)[0] == random_graph(3)[0] != random_graph(4)[0]
