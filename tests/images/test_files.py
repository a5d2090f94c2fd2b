"""Pictures as people have them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

import nnferry
from nnferry.images.files import read_picture
from tests.helpers.pictures import photo, scaling_model


def unchanged(path, output=None):
    return nnferry.run_picture(scaling_model(), path, output)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a b é猫.PNG"), ("L", "a.png"), ("1", "a.png"), ("P", "a.gif"), ("CMYK", "a.JPG"), ("RGB", "a.webp")],
)
def test_modes_and_formats(tmp_path, mode, name):
    photo(9, 6).convert(mode).save(tmp_path / name)
    expected = Image.open(tmp_path / name).convert("RGB")
    np.testing.assert_array_equal(unchanged(tmp_path / name).image, expected)


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo(9, 6).save(tmp_path / "a.jpg", exif=exif)
    unchanged(tmp_path / "a.jpg", tmp_path / "b.png")
    result = Image.open(tmp_path / "b.png")
    np.testing.assert_array_equal(result, np.rot90(Image.open(tmp_path / "a.jpg"), -1))
    assert 0x0112 not in result.getexif()


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    levels = np.arange(0, 256, 16).reshape(4, 4)
    Image.fromarray((levels * 257).astype(np.uint16)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(np.asarray(unchanged(tmp_path / "a.png").image)[..., 0], levels)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_alpha_is_kept(tmp_path, mode):
    picture = photo(9, 6)
    picture.putalpha(Image.fromarray(np.where(np.eye(6, 9), 0, 255).astype(np.uint8)))
    picture.convert(mode).save(tmp_path / "a.png")
    unchanged(tmp_path / "a.png", tmp_path / "b.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "b.png"), Image.open(tmp_path / "a.png").convert("RGBA"))
    assert "transparency" in unchanged(tmp_path / "a.png", tmp_path / "b.jpg").notices[-1]


def test_the_colour_profile_is_kept(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    photo(9, 6).save(tmp_path / "a.jpg", icc_profile=profile)
    unchanged(tmp_path / "a.jpg", tmp_path / "b.png")
    assert Image.open(tmp_path / "b.png").info["icc_profile"] == profile


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_a_huge_picture_is_refused_by_its_header(tmp_path, side):
    photo(1, 1).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(nnferry.Error, match="the limit is 100 megapixels"):
        read_picture(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.6])
def test_a_truncated_file_is_an_error(tmp_path, suffix, kept):
    path = tmp_path / f"a{suffix}"
    photo(64, 64).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(nnferry.Error, match=f"a{suffix}"):
        read_picture(path)
