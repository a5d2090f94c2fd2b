#!/bin/sh
# Builds the wheel, installs it with no extras outside the checkout, and converts and runs a demo model there.
# With a second argument, installs that requirement instead, such as git+file:///path/to/nnferry.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$1" -m build --wheel --outdir "$scratch" . >/dev/null
"$1" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --disable-pip-version-check "${2:-$(echo "$scratch"/*.whl)}"
cp models/super_resolution_x2.onnx "$scratch/model.onnx"
cp models/photo.* "$scratch"

cd "$scratch"
PATH="$scratch/venv/bin:$PATH"
for suffix in tflite xml; do
    nnferry convert model.onnx "converted.$suffix" --json >result.json
    grep -q '"weaker": null' result.json  # the real runtimes came with it
    nnferry run "converted.$suffix" -i photo.* -o "enlarged_$suffix.png" --preset unit
    test -s "enlarged_$suffix.png"
done
nnferry convert model.onnx web.mjs --demo --preset unit --no-verify
nnferry gaps model.onnx --format html >gaps.html
