"""Converts the two demo models to the other formats, runs every file on a photograph, and reports on gaps."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).resolve().parent.parent
PHOTO = Path("models/photo.jpg")
PRESETS = {"stained_glass": "fast-style", "super_resolution_x2": "unit"}
FORMATS = {".onnx": "onnx", ".tflite": "tflite", ".xml": "openvino"}
SIDE = 300
# Left, top, right and bottom of the part of the photograph that is shown, and of the enlargement's detail.
FACE = (90, 0, 90 + SIDE, SIDE)
DETAIL = (276, 160, 276 + SIDE // 2, 160 + SIDE // 2)


def nnferry(*arguments):
    words = [str(argument) for argument in arguments]
    print(f"\n$ nnferry {shlex.join(words)}", flush=True)
    status = subprocess.run([sys.executable, "-m", "nnferry", *words], cwd=ROOT).returncode
    if status:
        sys.exit(status)


def before_and_after(photo, styled, enlarged):
    def detail(picture):
        return picture.crop(DETAIL).resize((SIDE, SIDE), Image.Resampling.NEAREST)

    panels = {
        "photograph": photo.crop(FACE),
        "stained_glass.onnx": styled.crop(FACE),
        "a detail, enlarged by bicubic": detail(photo.resize(enlarged.size, Image.Resampling.BICUBIC)),
        "super_resolution_x2.onnx": detail(enlarged),
    }
    sheet = Image.new("RGB", (len(panels) * SIDE, SIDE))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(20)
    for index, (label, panel) in enumerate(panels.items()):
        sheet.paste(panel, (index * SIDE, 0))
        draw.text((index * SIDE + 8, SIDE - 30), label, "white", font, stroke_width=2, stroke_fill="black")
    return sheet


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder to write to, from the project's root")
    out = parser.parse_args().out
    (ROOT / out).mkdir(parents=True, exist_ok=True)
    for name, preset in PRESETS.items():
        source = Path("models", f"{name}.onnx")
        for suffix, format in FORMATS.items():
            model = source if suffix == source.suffix else out / f"{name}{suffix}"
            if model != source:
                nnferry("convert", source, model)
            nnferry("run", model, "-i", PHOTO, "-o", out / f"{name}_{format}.png", "--preset", preset)
    nnferry("gaps", "models/stained_glass.onnx", "--target", "webnn-2020")

    pictures = [Image.open(ROOT / path) for path in (PHOTO, *(out / f"{name}_tflite.png" for name in PRESETS))]
    before_and_after(*pictures).save(ROOT / out / "before_after.png")
    print(f"\nThe models and pictures are in {out}: start with {out / 'before_after.png'}")


if __name__ == "__main__":
    main()
