"""Shipped targets are found by their files."""

from nnferry.backends.catalog import names_in


def test_a_new_file_is_a_new_target_after_the_known_ones(tmp_path):
    for name in ("npu.tsv", "xnnpack.tsv", "dsp.tsv", "onnx.tsv", "notes.txt"):
        (tmp_path / name).touch()
    assert names_in(tmp_path) == ("onnx", "xnnpack", "dsp", "npu")
