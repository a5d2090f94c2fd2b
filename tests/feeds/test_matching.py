import pytest

from nnferry.feeds.matching import match, namesakes, stem


@pytest.mark.parametrize(
    ("among", "positions"),
    [
        ([("b",), ("other", "a")], [1, 0]),
        ([("state",), ("b",), ("a",)], [2, 1]),
        ([("b",), ("renamed",)], [0, 1]),
        ([("c",), ("a", "b")], [0, 1]),
        ([("b",), ("a",), ("a",)], [0, 1]),
    ],
)
def test_names_decide_only_when_they_pair_everything(among, positions):
    assert match([("a",), ("b",)], among) == positions


def test_names_as_converters_spell_them():
    assert namesakes(("in/x", ":"), [("/",), ("serving_default_in_x:0",)], stem) == [1]
