"""Train super_resolution_x2.onnx: RGB in 0..1, twice the size out."""

import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import photographs
import torch
from onnx_writer import Writer
from PIL import Image
from torch import nn

SCALE, WIDTH, STEPS, BATCH, CROP, EXPORT_SIZE = 2, 24, 12_000, 8, 64, 128
BICUBIC = Image.Resampling.BICUBIC


class Enlarger(nn.Module):
    """A few convolutions predict the detail to add to a repeated pixel."""

    def __init__(self):
        super().__init__()
        widths = (3, WIDTH, WIDTH, WIDTH, WIDTH, 3 * SCALE**2)
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(widths))
        self.register_buffer("repeat", torch.eye(3).repeat_interleave(SCALE**2, 0)[:, :, None, None])

    def forward(self, image):
        x = image - 0.5
        for conv in self.convs[:-1]:
            x = conv(x).relu()
        x = self.convs[-1](x) + nn.functional.conv2d(image, self.repeat)
        return nn.functional.pixel_shuffle(x, SCALE)

    def export(self, path):
        node, size = Writer(), EXPORT_SIZE
        x = node("Sub", "image", 0.5)
        for conv in self.convs:
            x = node("Conv", x, conv.weight, conv.bias, kernel_shape=[3, 3], pads=[1, 1, 1, 1])
            if conv is not self.convs[-1]:
                x = node("Relu", x)
        x = node("Add", x, node("Conv", "image", self.repeat, kernel_shape=[1, 1]))
        x = node("Reshape", x, [1, 3, SCALE, SCALE, size, size])
        x = node("Transpose", x, perm=[0, 1, 4, 2, 5, 3])
        enlarged = [1, 3, size * SCALE, size * SCALE]
        node("Reshape", x, enlarged)
        node.save(path, [1, 3, size, size], enlarged)


def shrink(picture):
    return picture.resize((picture.width // SCALE, picture.height // SCALE), BICUBIC)


def tensor(pictures):
    return torch.from_numpy(photographs.to_batch(pictures))


def psnr(a, b):
    return -10 * torch.log10(((a.clamp(0, 1) - b) ** 2).mean()).item()


def evaluate(model):
    for name in photographs.HELD_OUT:
        photo = photographs.load(name)
        photo = photo.crop((0, 0, photo.width // SCALE * SCALE, photo.height // SCALE * SCALE))
        small, truth = shrink(photo), tensor([photo])
        ours = psnr(model(tensor([small])), truth)
        bicubic = psnr(tensor([small.resize(photo.size, BICUBIC)]), truth)
        print(f"{name}: {ours:.2f} dB, bicubic {bicubic:.2f} dB")


def main():
    torch.manual_seed(0)
    rng, start = np.random.default_rng(0), time.perf_counter()
    photos = [photographs.load(name) for name in photographs.TRAINING]
    model = Enlarger()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        crops = [photographs.random_crop(photos, CROP, rng) for _ in range(BATCH)]
        loss = nn.functional.l1_loss(model(tensor(map(shrink, crops))), tensor(crops))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        evaluate(model)
    model.export(Path(__file__).with_name("super_resolution_x2.onnx"))
    print(f"trained in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
