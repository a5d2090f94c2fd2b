"""What happens to Quantize and Dequantize nodes once a target is chosen."""

from nnferry.passes.quantization.exact import fuse_exact_layers
from nnferry.passes.quantization.fusion import fuse_integer_kernels
from nnferry.passes.quantization.interface import input_quantization, output_quantization, set_io_type
from nnferry.passes.quantization.removal import dequantize
from nnferry.passes.quantization.tidying import tidy_qdq

__all__ = [
    "dequantize",
    "fuse_exact_layers",
    "fuse_integer_kernels",
    "input_quantization",
    "output_quantization",
    "set_io_type",
    "tidy_qdq",
]
