"""Converts every model of a corpus to WebNN, and holds the result in a browser against the source's own runtime.

    python benchmarks/webnn_corpus.py ../shared/corpus --tools ../shared/tools

The inputs, the expected outputs and the tolerances are the scoreboard's, from `--tools`. Free dimensions get the
corpus's first sizes. A refusal counts as explained if `gaps --target webnn` gives each of its reasons too.
"overflow" marks a model that matches ONNX Runtime only once that is kept from overflowing on this processor.
Exits with 1 if a model is wrong, or is refused without such an explanation.
"""

import argparse
import dataclasses
import fnmatch
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import nnferry
from nnferry.engines.base import EngineOptions
from nnferry.engines.browser import BrowserEngine
from nnferry.engines.browser_session import BrowserSession

BROWSER = Path(__file__).resolve().parent.parent / ".browser" / "chromium"


def paired(tensors, names):
    """The tensors in the order of the ports that have these names, or else as they are."""
    found = [next((tensor for tensor in tensors if set(tensor.names) & set(each)), None) for each in names]
    return tensors if any(tensor is None for tensor in found) else found


def refusal_verdict(path, shapes, error):
    flags = [flag for name, shape in shapes.items() for flag in ("--shape", f"{name}={','.join(map(str, shape))}")]
    command = [sys.executable, "-m", "nnferry", "gaps", str(path), "--target", "webnn", "--format", "json", *flags]
    report = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    reasons = re.findall(r'^  (\S+) .*?": (.*)$', error.message, re.MULTILINE)
    rows = json.loads(report)["models"][0]["targets"][0]["operators"] if report else []
    missing = {row["op"]: json.dumps(row, ensure_ascii=False) for row in rows if row["status"] == "missing"}
    is_explained = reasons and all(reason in missing.get(op, "") for op, reason in reasons)
    summary = "; ".join(f"{op}: {reason}" for op, reason in reasons) or error.message
    return "refused" if is_explained else "unexplained", summary


def without_overflow(path, inputs, outputs):
    """ONNX Runtime's outputs with exact integer kernels. Its usual ones saturate on x86 processors without VNNI."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    results = onnxruntime.InferenceSession(path, options).run(None, {x.names[0]: x.value for x in inputs})
    return [dataclasses.replace(tensor, value=value) for tensor, value in zip(outputs, results)]


def verdict(entry, samples, session):
    inputs, outputs = samples.reference(entry)[0]
    model = nnferry.load(entry.path)
    inputs = paired(inputs, [port.names for port in model.inputs])
    given = zip(model.inputs, model.graph.inputs, inputs)
    shapes = {port.name: tensor.value.shape for port, value, tensor in given if not value.type.is_static}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mjs")
        try:
            nnferry.save(nnferry.load(entry.path, shapes=shapes) if shapes else model, path)
        except nnferry.Error as error:
            return refusal_verdict(entry.path, shapes, error)
        try:
            runtime = BrowserEngine(path, EngineOptions(), session)
            results = runtime.run([tensor.value for tensor in inputs])
        except nnferry.Error as error:
            return "WRONG", error.message

    def error_against(expected):
        wanted = paired(expected, [port.names for port in model.outputs])
        return max(samples.distance(got, want, entry) for got, want in zip(results, wanted, strict=True))

    error = error_against(outputs)
    detail = f"error {error:.2g} of {entry.tolerance:.2g}, {runtime.milliseconds:.0f} ms"
    if error > entry.tolerance and entry.quantized and entry.path.suffix == ".onnx":
        exact = error_against(without_overflow(entry.path, inputs, outputs))
        if exact <= entry.tolerance:
            return "overflow", f"{detail}; {exact:.2g} against ONNX Runtime's exact integer kernels"
    return "ok" if error <= entry.tolerance else "WRONG", detail


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="a folder of models with a manifest.json")
    parser.add_argument("--tools", type=Path, help="the scoreboard's folder; by default, tools beside the corpus")
    parser.add_argument("--only", default="*", help="patterns of file names, with commas between them")
    parser.add_argument("--browser", type=Path, default=BROWSER)
    arguments = parser.parse_args()
    sys.modules["openvino_telemetry"] = None
    sys.path.insert(0, str(arguments.tools or arguments.corpus.parent / "tools"))
    import samples

    session, counts = BrowserSession(arguments.browser), Counter()
    for entry in samples.read_manifest(arguments.corpus):
        if any(fnmatch.fnmatch(entry.path.name, pattern) for pattern in arguments.only.split(",")):
            word, detail = verdict(entry, samples, session)
            counts[word] += 1
            print(f"{word:11} {entry.path.name:48} {detail}", flush=True)
    total = counts.total()
    print(f"{counts.pop('ok', 0)}/{total} ok {dict(counts) or ''}")
    return int(bool(counts["WRONG"] or counts["unexplained"]))


if __name__ == "__main__":
    sys.exit(main())
