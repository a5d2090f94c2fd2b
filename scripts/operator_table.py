"""Writes docs/operators.md from the importers' registries and the exporters' tables."""

import textwrap
from collections import defaultdict
from pathlib import Path

from nnferry.backends.reading import IR_OPERATORS
from nnferry.exporters.interface import exporter_for
from nnferry.importers.onnx import call as onnx_call
from nnferry.importers.onnx import operators as onnx_operators
from nnferry.importers.onnx import unread as onnx_unread
from nnferry.importers.openvino import layers, legacy, site, unread
from nnferry.importers.tflite import operators as tflite_operators
from nnferry.importers.tflite.call import CONVERTERS
from nnferry.importers.tflite.unread import UNREAD
from nnferry.ir import ops
from nnferry.passes import lowering
from nnferry.passes.rules import rules_in
from nnferry.support.discovery import modules_in

PAGE = Path(__file__).parent.parent / "docs" / "operators.md"
EXPORTERS = {"onnx": "ONNX", "tflite": "TFLite", "openvino": "OpenVINO IR", "webnn": "WebNN"}
# What no model holds until it is being written.
INTERNAL = (ops.Fused, ops.Identity, ops.Opaque)

CASELESS = "Case does not matter in these names."
NOT_READ = """nnferry does not read these operators. It keeps them from ONNX to ONNX if ONNX Runtime runs them.
For other formats, [you can define them](custom-operators.md)."""
TFLITE_NOT_READ = """nnferry does not read these built-in operators, but
[keeps them from TFLite to TFLite](tflite.md#operators-that-cannot-be-read)."""
OPENVINO_NOT_READ = "nnferry does not read these layers, but [keeps them in OpenVINO IR](openvino.md#reading)."
READ = "These are the operators that nnferry reads, under their names in each format."
INTRODUCTION = """# Operators

To learn whether nnferry can convert one model, ask for its [gap report](gaps.md). That judges each node with its
attributes, types and ranks, which the lists on this page cannot do.

```sh
nnferry gaps models/stained_glass.onnx --target tflite
```

```text
stained_glass.onnx (onnx, 159 nodes)

tflite: runs with 2 operators rewritten
...
```

nnferry [reads](#read) each format's operators into its own intermediate representation (IR), and
[writes](#written) every format from that. `scripts/operator_table.py` generates this page from the code.

## Written

This table gives each operator of the IR, and what nnferry writes for it in each format. If a format lacks one form
of an operator, nnferry rewrites that form into other operators. "rewritten" marks an operator for which it always does,
and "no" one that the format cannot hold. Where no rewrite is exact, `convert` refuses the model.
"""


def written():
    tables = {format: defaultdict(dict) for format in EXPORTERS}
    for format, names in tables.items():
        for entry in exporter_for(format).TABLE:
            names[entry.kind][entry.name] = None
    lowered = tuple(root for rule in rules_in(lowering) for root in rule.roots if root in IR_OPERATORS.values())
    families = tuple(root for rule in rules_in(lowering) for root in rule.roots if root.__subclasses__())
    narrow = tuple(root for root in families if root not in (ops.Op, ops.Elementwise, ops.Unary, ops.Binary))
    yield f"| IR | {' | '.join(EXPORTERS.values())} |"
    yield "| --- " * (len(EXPORTERS) + 1) + "|"
    for name, kind in sorted(IR_OPERATORS.items()):
        if kind not in INTERNAL:
            otherwise = "rewritten" if issubclass(kind, lowered + narrow) else "no"
            cells = [", ".join(names[kind]).replace("*", "\\*") or otherwise for names in tables.values()]
            yield f"| {name} | {' | '.join(cells)} |"


def read():
    for package in (tflite_operators, layers, legacy):
        modules_in(package)
    by_domain = defaultdict(list)
    modules_in(onnx_operators)
    for domain, name in onnx_call.CONVERTERS:
        by_domain[domain].append(name)
    bodies = "Any other operator whose schema has a function body is read through that body."
    yield from listing("ONNX", by_domain.pop(""), bodies)
    for domain, names in sorted(by_domain.items()):
        yield from listing(f"ONNX, domain {domain}", names)
    yield from ("", "### ONNX, not read", "", NOT_READ, "", "| Domain | Operators | Reason |", "| --- | --- | --- |")
    for (domain, why), names in onnx_unread.UNREAD.items():
        yield f"| {domain or 'ai.onnx'} | {', '.join(names.split())} | {why} |"
    yield from listing("TFLite", ["VAR_HANDLE", *(name for name in CONVERTERS if "::" not in name)])
    yield from reasons(TFLITE_NOT_READ, UNREAD)
    yield from listing("TFLite, custom operators", [name.partition("::")[2] for name in CONVERTERS if "::" in name])
    yield from listing("OpenVINO IR 10 and 11", site.modern, CASELESS)
    yield from reasons(OPENVINO_NOT_READ, unread.UNREAD)
    yield from listing("OpenVINO IR 2 to 7", site.legacy, CASELESS)


def reasons(introduction, by_name):
    yield from ("", introduction, "", "| Operator | Reason |", "| --- | --- |")
    yield from (f"| {name} | {why} |" for name, why in by_name.items())


def listing(title, names, remark=""):
    text = f"{', '.join(sorted(set(names), key=lambda name: (name.lower(), name)))}. {remark}"
    yield from ("", f"### {title}", "", textwrap.fill(text.strip(), 120))


def page():
    return "\n".join([INTRODUCTION, *written(), "", "## Read", "", READ, *read(), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
