"""How near one picture is to another, and whether a result looks wrongly scaled."""

from __future__ import annotations

import math

import numpy as np

from nnferry.images.colours import to_unit, with_channels
from nnferry.ir import Array
from nnferry.support.records import frozen

_SSIM_WINDOW, _SSIM_SIGMA = 11, 1.5
_BAND_PIXELS = 2**18
_SAMPLES = 256
# A picture with a shorter side is all border.
_MIN_JUDGED = 8


@frozen
class Quality:
    """PSNR in dB over all channels, and their mean SSIM with a Gaussian window of 11 pixels and deviation 1.5."""

    psnr: float
    ssim: float


def quality(pixels: Array, reference: Array) -> Quality:
    """Of two pictures of one size. If either is grey, their lumas are compared."""
    channels, (height, width) = min(pixels.shape[-1], reference.shape[-1]), pixels.shape[:2]
    window = min(_SSIM_WINDOW, height, width)
    squares, similarity, rows = 0.0, 0.0, max(_BAND_PIXELS // width, window)
    for top in range(0, height, rows):
        bands = (to_unit(each[top : top + rows + window - 1]) for each in (pixels, reference))
        a, b = (with_channels(band, channels).astype(np.float64) for band in bands)
        squares += np.square(a[:rows] - b[:rows]).sum()
        if len(a) >= window:
            similarity += _similarity(a, b, window).sum()
    error = squares / (height * width * channels)
    positions = (height - window + 1) * (width - window + 1) * channels
    return Quality(-10 * math.log10(error) if error else math.inf, float(similarity / positions))


def _similarity(a: Array, b: Array, window: int) -> Array:
    weights = np.exp(-0.5 * ((np.arange(window) - (window - 1) / 2) / _SSIM_SIGMA) ** 2)
    weights /= weights.sum()

    def blurred(x: Array) -> Array:
        for _ in range(2):
            x = np.asarray(sum(w * x[n : len(x) - window + 1 + n] for n, w in enumerate(weights))).swapaxes(0, 1)
        return x

    mean_a, mean_b = blurred(a), blurred(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    covariance, variances = blurred(a * b) - product, blurred(a * a + b * b) - squares
    return np.asarray(
        (2 * product + 0.01**2) * (2 * covariance + 0.03**2) / (squares + 0.01**2) / (variances + 0.03**2)
    )


def symptom(result: Array, source: Array) -> str | None:
    """What is wrong with a result whose ranges were mistaken, unless the source picture is like that too."""
    if min(source.shape[:2]) < _MIN_JUDGED:
        return None
    after, before = (to_unit(x[:: -(-len(x) // _SAMPLES), :: -(-x.shape[1] // _SAMPLES)]) for x in (result, source))
    if np.quantile(after, 0.99) < 0.03 and np.quantile(before, 0.99) > 0.12:
        return "nearly black"
    clipped_after, clipped_before = (np.mean((x < 0.002) | (x > 0.998)) for x in (after, before))
    return "nearly all clipped" if clipped_after > 0.8 and clipped_after > clipped_before + 0.3 else None
