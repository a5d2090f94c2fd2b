"""Ways around the faults of OpenVINO's plug-in for processors.

One that gives a tensor writes other layers. The rest are conditions of the table, which leave the node to a lowering.
"""

from nnferry.exporters.openvino.workarounds.arithmetic import *
from nnferry.exporters.openvino.workarounds.control import *
from nnferry.exporters.openvino.workarounds.movement import *
from nnferry.exporters.openvino.workarounds.quantization import *
from nnferry.exporters.openvino.workarounds.random import *
from nnferry.exporters.openvino.workarounds.reduction import *
from nnferry.exporters.openvino.workarounds.windows import *
