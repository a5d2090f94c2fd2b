"""The operators, one file a family."""

from nnferry.ir.ops.attention import *
from nnferry.ir.ops.control import *
from nnferry.ir.ops.convolution import *
from nnferry.ir.ops.detection import *
from nnferry.ir.ops.elementwise import *
from nnferry.ir.ops.indexing import *
from nnferry.ir.ops.linear import *
from nnferry.ir.ops.movement import *
from nnferry.ir.ops.normalization import *
from nnferry.ir.ops.opaque import *
from nnferry.ir.ops.quantization import *
from nnferry.ir.ops.random import *
from nnferry.ir.ops.recurrent import *
from nnferry.ir.ops.reduction import *
from nnferry.ir.ops.resampling import *
from nnferry.ir.ops.shapes import *
from nnferry.ir.ops.unary import *
from nnferry.ir.ops.window import *
