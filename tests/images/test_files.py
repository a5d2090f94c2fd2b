"""Pictures as people have them."""

import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageSequence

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


def animation():
    return [Image.new("RGB", (9, 6), colour) for colour in ("red", "lime", "blue")]


@pytest.mark.parametrize("source", ["a.gif", "a.webp", "a.png"])
@pytest.mark.parametrize("output", ["b.gif", "b.webp", "b.png"])
def test_every_frame_is_processed_and_keeps_its_time(tmp_path, source, output):
    first, *others = animation()
    first.save(tmp_path / source, save_all=True, append_images=others, duration=[30, 200, 70], loop=4, lossless=True)
    nnferry.run_picture(scaling_model(0.6), tmp_path / source, tmp_path / output, preset="unit")
    found = [
        (frame.convert("RGB"), dict(frame.info)) for frame in ImageSequence.Iterator(Image.open(tmp_path / output))
    ]
    assert [(info["duration"], info.get("loop", 4)) for _, info in found] == [(30, 4), (200, 4), (70, 4)]
    assert np.abs(np.array([frame.getpixel((4, 3)) for frame, _ in found]) - np.eye(3) * 153).max() <= 3


def test_a_moving_shape_on_a_clear_ground_leaves_no_trail(tmp_path):
    frames = [Image.new("RGBA", (9, 6)) for _ in range(3)]
    for n, frame in enumerate(frames):
        frame.paste("red", (3 * n, 0, 3 * n + 3, 6))
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:], disposal=2)
    unchanged(tmp_path / "a.gif", tmp_path / "b.gif")
    for frame, expected in zip(ImageSequence.Iterator(Image.open(tmp_path / "b.gif")), frames, strict=True):
        np.testing.assert_array_equal(frame.convert("RGBA").getchannel("A"), expected.getchannel("A"))
    assert "loop" not in Image.open(tmp_path / "b.gif").info


def test_frames_that_a_format_cannot_hold_are_told(tmp_path):
    first, *others = animation()
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert "only the first of 3 frames" in unchanged(tmp_path / "a.tif", tmp_path / "b.jpg").warnings[0]
    assert not unchanged(tmp_path / "a.tif", tmp_path / "b.tif").warnings
    assert Image.open(tmp_path / "b.tif").n_frames == 3


def test_the_preview_in_a_jpeg_is_no_frame(tmp_path):
    photo(9, 6).save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[photo(3, 2)])
    result = unchanged(tmp_path / "a.jpg", tmp_path / "b.jpg")
    assert (len(result.frames), result.warnings) == (1, [])


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("float32", 0, white) for white in (1, 255, 65535, 20)),
        *(("int32", 0, white) for white in (255, 4095, 65535, 10**6, 2**31 - 1)),
        ("float32", -1000, 3000),
    ],
)
def test_32_bits_are_read_by_their_range(tmp_path, dtype, black, white):
    levels = np.arange(0, 256, 17).reshape(4, 4)
    Image.fromarray((levels / 255 * (white - black) + black).astype(dtype)).save(tmp_path / "a.tif")
    result = unchanged(tmp_path / "a.tif")
    assert np.abs(np.asarray(result.image)[..., 0] - levels).max() <= 1
    assert f"{dtype} values, which are read as {black:g}..{white:g}" in result.notices[-1]


@pytest.mark.parametrize(
    ("dtype", "white", "channels"), [("float32", 1, 3), ("uint32", 2**32 - 1, 3), ("uint32", 2**32 - 1, 1)]
)
def test_32_bits_in_colour_or_unsigned(tmp_path, dtype, white, channels):
    tifffile, picture = pytest.importorskip("tifffile"), photo(9, 6).convert("RGB" if channels == 3 else "L")
    values = (np.asarray(picture) / 255 * white).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb" if channels == 3 else "minisblack")
    np.testing.assert_array_equal(unchanged(tmp_path / "a.tif").image, picture.convert("RGB"))


def test_heic_stands_upright(tmp_path):
    pytest.importorskip("pillow_heif").register_heif_opener()
    picture, exif = Image.linear_gradient("L").resize((96, 64)).convert("RGB"), Image.Exif()
    exif[0x0112] = 6
    picture.save(tmp_path / "a.HEIC", exif=exif.tobytes(), quality=95)
    assert np.abs(np.asarray(unchanged(tmp_path / "a.HEIC").image, int) - np.rot90(picture, -1)).max() < 8


def test_heic_without_its_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(nnferry.Error, match="is HEIC") as caught:
        read_picture(tmp_path / "a.jpg")
    assert "nnferry[heic]" in caught.value.hint
