import numpy as np
import pytest

from nnferry.ir import Weights
from tests.helpers.graphs import noise


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("shape", [(3, 5), (523, 601), (17, 20000)])
def test_transposed_weights_are_stored_in_their_new_order(shape, half):
    array = noise(*shape, dtype="float16").astype(np.float32)
    stored = Weights.of(array, half=half).transposed((1, 0)).stored()
    assert stored.flags.c_contiguous
    np.testing.assert_array_equal(stored, array.T.astype(np.float16 if half else np.float32), strict=True)
