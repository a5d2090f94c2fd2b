"""Training data: scikit-image's public-domain and CC0 photographs."""

import numpy as np
import skimage.data
from PIL import Image

TRAINING = ("astronaut", "rocket", "camera", "coins", "brick", "grass", "gravel", "retina")
HELD_OUT = ("chelsea", "coffee")


def load(name):
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def random_crop(photos, size, rng):
    """A square crop at a random place, scale, orientation and colour balance."""
    photo = photos[rng.integers(len(photos))]
    side = min(int(size * rng.uniform(1, 2.2)), *photo.size)
    left, top = (int(rng.integers(extent - side + 1)) for extent in photo.size)
    crop = photo.resize((size, size), Image.Resampling.LANCZOS, (left, top, left + side, top + side))
    pixels = np.rot90(np.asarray(crop), rng.integers(4))[:, :, rng.permutation(3)]
    return Image.fromarray((pixels * rng.uniform(0.7, 1.15, 3)).clip(0, 255).astype(np.uint8))


def to_batch(pictures):
    """NCHW float32 in 0..1."""
    return np.stack([np.asarray(p, np.float32).transpose(2, 0, 1) / 255 for p in pictures])
