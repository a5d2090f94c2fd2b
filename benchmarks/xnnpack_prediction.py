"""Hold `nnferry gaps --target xnnpack` against LiteRT itself.

    python benchmarks/xnnpack_prediction.py MODEL.tflite...

For each float model, the nodes that the report does not call native must be those that LiteRT leaves
outside the delegate. Exits 1 unless 9 models in 10 agree.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

import nnferry


def left_outside(path):
    """The main subgraph's nodes as (operator, name), and those among them that LiteRT runs itself."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    names = {tensor["index"]: tensor["name"] for tensor in interpreter.get_tensor_details()}
    nodes = interpreter._get_ops_details()
    # The delegate's nodes come last, and so take the place of those that they stand for.
    producers = {tensor: node for node in nodes for tensor in node["outputs"]}
    pending = [tensor["index"] for tensor in interpreter.get_output_details()]
    reached = {}
    while pending:
        node = producers.get(pending.pop())
        if node is not None and node["index"] not in reached:
            reached[node["index"]] = node
            pending += list(node["inputs"])

    def keys(chosen):
        chosen = [node for node in chosen if node["op_name"] != "DELEGATE" and len(node["outputs"])]
        return {(node["op_name"], names.get(node["outputs"][0])) for node in chosen}

    return keys(nodes), keys(reached.values())


def predicted_outside(model):
    return {
        (operator.op.removeprefix("custom::"), name)
        for operator in nnferry.gaps(model, "xnnpack").operators
        for case in operator.cases
        if case.status != "native"
        for name in case.nodes
    }


def is_float(model):
    return not any(x is not None and x.scales for source in model.sources for x in source.inputs)


def counted(nodes):
    return ", ".join(f"{count} {op}" for op, count in sorted(Counter(op for op, _ in nodes).items())) or "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--quantized", action="store_true", help="take the quantized models instead")
    arguments = parser.parse_args()
    results = []
    for path in arguments.models:
        model = nnferry.load(path)
        if is_float(model) == arguments.quantized:
            continue
        every, outside = left_outside(path)
        predicted = predicted_outside(model) & every
        results.append(predicted == outside)
        print(f"{'agrees ' if results[-1] else 'DIFFERS'} {path.name}: {len(outside)} of {len(every)} nodes outside")
        if not results[-1]:
            print(f"        outside, though predicted inside: {counted(outside - predicted)}")
            print(f"        not outside, though predicted so: {counted(predicted - outside)}")
    print(f"{sum(results)}/{len(results)} models agree")
    return 0 if results and sum(results) >= 0.9 * len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
