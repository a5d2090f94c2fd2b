"""Train stained_glass.onnx: RGB in 0..255, the same size out."""

import time
from pathlib import Path

import numpy as np
import photographs
import torch
from huggingface_hub import hf_hub_download
from onnx_writer import Writer
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

STEPS, BATCH, CROP, EXPORT_SIZE, EPSILON = 4000, 2, 96, 256, 1e-5
CONTENT_WEIGHT, SMOOTHNESS_WEIGHT = 3.0, 2.0
HERE = Path(__file__).parent


def paint_style(size=256, panes=170):
    """The style picture: coloured Voronoi panes with dark lead between them."""
    rng = np.random.default_rng(4)
    palette = np.array(
        [(20, 60, 150), (30, 130, 190), (245, 195, 60), (225, 110, 35), (175, 35, 45),
         (45, 135, 90), (245, 235, 200), (130, 195, 215), (240, 170, 110), (70, 40, 100)]
    )  # fmt: skip
    points = np.stack(np.meshgrid(*[np.arange(2 * size) / 2] * 2), -1)
    distances = np.linalg.norm(points[:, :, None] - rng.uniform(0, size, (panes, 2)), axis=-1)
    nearest = np.sort(distances, -1)
    margin = nearest[..., 1] - nearest[..., 0]
    colours = palette[rng.integers(len(palette), size=panes)][distances.argmin(-1)]
    glow = 0.8 + 0.2 * np.tanh(margin / 6)
    pixels = np.where((margin < 2.2)[..., None], 14, colours * glow[..., None])
    return Image.fromarray(pixels.astype(np.uint8)).resize((size, size), Image.Resampling.LANCZOS)


class Features:
    """The first stages of ResNet-18, for the perceptual loss."""

    def __init__(self):
        self.weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def layer(self, x, conv, norm, stride=1):
        kernel = self.weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        keys = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(self.weights[f"{norm}.{key}"] for key in keys))

    def block(self, x, name, stride=1):
        y = self.layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        y = self.layer(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = self.layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return (x + y).relu()

    def __call__(self, image):
        # Without the stem's pooling, the features are fine enough to see thin lines.
        found = [self.layer((image - 0.45) / 0.225, "conv1", "bn1", 2).relu()]
        for name, stride in (("layer1.0", 1), ("layer1.1", 1), ("layer2.0", 2), ("layer3.0", 2)):
            found.append(self.block(found[-1], name, stride))
        return found


def gram(features):
    flat = features.flatten(2)
    flat = flat - flat.mean(2, keepdim=True)
    return flat @ flat.mT / flat.shape[2]


class Stage(nn.Module):
    """Reflect padding and a convolution (or a transposed one), then instance norm."""

    def __init__(self, inputs, outputs, stride=1, kernel=3, up=False):
        super().__init__()
        self.up, self.stride, self.pad = up, stride, kernel // 2
        if up:
            self.conv = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
        else:
            self.conv = nn.Conv2d(inputs, outputs, kernel, stride, self.pad, padding_mode="reflect", bias=False)
        self.norm = nn.InstanceNorm2d(outputs, EPSILON, affine=True)

    def forward(self, x):
        return self.norm(self.conv(x))

    def export(self, node, x):
        if self.up:
            x = node("ConvTranspose", x, self.conv.weight, strides=[2, 2], pads=[1, 1, 1, 1])
        else:
            x = node("Pad", x, [0, 0, self.pad, self.pad] * 2, mode="reflect")
            x = node("Conv", x, self.conv.weight, strides=[self.stride] * 2)
        centred = node("Sub", x, node("ReduceMean", x, axes=[2, 3]))
        variance = node("ReduceMean", node("Mul", centred, centred), axes=[2, 3])
        x = node("Div", centred, node("Pow", node("Add", variance, EPSILON), 0.5))
        x = node("Mul", x, self.norm.weight[:, None, None])
        return node("Add", x, self.norm.bias[:, None, None])


class Painter(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([Stage(3, 16, kernel=5), Stage(16, 32, 2), Stage(32, 48, 2)])
        self.blocks = nn.ModuleList(nn.ModuleList([Stage(48, 48), Stage(48, 48)]) for _ in range(4))
        self.up = nn.ModuleList([Stage(48, 32, up=True), Stage(32, 16, up=True)])
        self.last = nn.Conv2d(16, 3, 5, padding=2, padding_mode="reflect")

    def forward(self, x):
        for stage in self.down:
            x = stage(x).relu()
        for first, second in self.blocks:
            x = x + second(first(x).relu())
        for stage in self.up:
            x = stage(x).relu()
        return self.last(x).sigmoid()

    def export(self, path):
        node = Writer()
        x = node("Mul", "image", 1 / 255)
        for stage in self.down:
            x = node("Relu", stage.export(node, x))
        for first, second in self.blocks:
            x = node("Add", x, second.export(node, node("Relu", first.export(node, x))))
        for stage in self.up:
            x = node("Relu", stage.export(node, x))
        x = node("Conv", node("Pad", x, [0, 0, 2, 2] * 2, mode="reflect"), self.last.weight, self.last.bias)
        node("Mul", node("Sigmoid", x), 255.0)
        node.save(path, *[[1, 3, EXPORT_SIZE, EXPORT_SIZE]] * 2)


def main():
    torch.manual_seed(0)
    rng, start = np.random.default_rng(0), time.perf_counter()
    photos = [photographs.load(name) for name in ("astronaut", "astronaut", "rocket", "camera", "coins")]
    features, model = Features(), Painter()
    targets = [gram(f) for f in features(torch.from_numpy(photographs.to_batch([paint_style()])))]
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=STEPS, pct_start=0.05)
    for _ in range(STEPS):
        crops = [photographs.random_crop(photos, CROP, rng) for _ in range(BATCH)]
        content = torch.from_numpy(photographs.to_batch(crops))
        painted = model(content)
        style = sum(
            ((gram(f) - target) ** 2).mean() / (target**2).mean()
            for f, target in zip(features(painted), targets, strict=True)
        )
        # The picture is kept by its coarse colours, which leaves the fine scale to the style.
        likeness = functional.avg_pool2d(painted - content, 8, 4).square().mean() / 0.06
        roughness = painted.diff(dim=2).abs().mean() + painted.diff(dim=3).abs().mean()
        optimizer.zero_grad()
        (style + CONTENT_WEIGHT * likeness + SMOOTHNESS_WEIGHT * roughness).backward()
        optimizer.step()
        schedule.step()
    model.export(HERE / "stained_glass.onnx")
    print(f"trained in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
