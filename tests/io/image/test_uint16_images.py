"""Reading and writing 16-bit images, with OpenCV and tifffile as reference implementations."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from conftest import load_example, read_pixels
from helpers.images import encode_rgb_tiff, encode_uint16_png, encode_with_opencv, generate_uint16_noise
from PIL import Image, ImageCms

from stylekit import DeepImage, StylekitError
from stylekit.image.color import to_srgb
from stylekit.io.image.color_tags import read_color_space
from stylekit.io.image.loading import load_image
from stylekit.io.image.opening import read_image_header
from stylekit.io.image.uint16_loading import load_uint16_image

WRITERS = {
    "png": lambda x: encode_with_opencv(x, ".png"),
    "ppm": lambda x: encode_with_opencv(x, ".ppm"),
    "lzw": lambda x: encode_with_opencv(x, ".tif"),
    "plain": lambda x: encode_rgb_tiff(x, rowsperstrip=4),
    "big-endian": lambda x: encode_rgb_tiff(x, byteorder=">"),
    "deflate": lambda x: encode_rgb_tiff(x, byteorder=">", compression="zlib", predictor=True),
    "tiled": lambda x: encode_rgb_tiff(x, tile=(16, 16), compression="zlib"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_all_16_bits_are_decoded(writer):
    file = WRITERS[writer](generate_uint16_noise())
    assert read_image_header(file).is_high_bit_depth and np.array_equal(
        load_uint16_image(file).pixels, generate_uint16_noise()
    )


def test_interlaced_png_is_decoded():
    file = encode_uint16_png(
        pixel := generate_uint16_noise(shape=(1, 1)), interlaced=True
    )  # A single pixel is entirely in the first Adam7 pass.
    assert read_image_header(file).is_high_bit_depth and np.array_equal(load_uint16_image(file).pixels, pixel)


def test_grayscale_and_alpha_are_decoded():
    assert np.array_equal(
        load_uint16_image(encode_uint16_png(generate_uint16_noise(1))).pixels,
        generate_uint16_noise(1)[..., [0, 0, 0]],
    )
    assert np.array_equal(
        load_uint16_image(encode_uint16_png(generate_uint16_noise(2))).pixels,
        generate_uint16_noise(2)[..., [0, 0, 0, 1]],
    )
    for file in (
        encode_uint16_png(generate_uint16_noise(4)),
        encode_rgb_tiff(generate_uint16_noise(4), extrasamples=["unassalpha"]),
    ):
        assert np.array_equal(load_uint16_image(file).pixels, generate_uint16_noise(4))
    alpha = load_uint16_image(
        encode_uint16_png(
            generate_uint16_noise(), (b"tRNS", generate_uint16_noise()[2, 3].astype(">u2").tobytes())
        )
    ).pixels[..., 3]
    assert np.argwhere(alpha < 65_535).tolist() == [[2, 3]]
    premultiplied = encode_rgb_tiff(
        np.full((2, 2, 4), (1000, 2000, 3000, 13_107), np.uint16), extrasamples=["assocalpha"]
    )
    assert load_uint16_image(premultiplied).pixels[0, 0].tolist() == [5000, 10_000, 15_000, 13_107]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_orientation_matches_8_bit_loader(orientation, compression):
    (exif := Image.Exif())[274] = orientation
    tagged = encode_rgb_tiff(
        generate_uint16_noise(), compression=compression, extratags=[(274, "H", 1, orientation)]
    )
    for file in tagged, encode_uint16_png(generate_uint16_noise(), (b"eXIf", exif.tobytes()[6:])):
        assert np.array_equal(load_uint16_image(file).pixels >> 8, read_pixels(load_image(file)))


def build_icc_profile(curve):
    """Return an sRGB profile with red and blue swapped, and `curve` as its transfer curve."""
    data = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for offset in range(132, 132 + 12 * data[131], 12):
        name = bytes(data[offset : offset + 4])
        data[offset : offset + 4] = {b"rXYZ": b"bXYZ", b"bXYZ": b"rXYZ"}.get(name, name)
        if name.endswith(b"TRC"):
            data[offset + 4 : offset + 12] = struct.pack(">II", len(data), len(curve))
    return struct.pack(">I", len(data + curve)) + bytes(data[4:] + curve)


def build_parametric_curve(function_type, *parameters):
    return b"para" + struct.pack(
        f">4xH2x{len(parameters)}i", function_type, *(round(65_536 * x) for x in parameters)
    )


@pytest.mark.parametrize(
    "chunk",
    [
        *(
            (b"iCCP", b"x\0\0" + zlib.compress(build_icc_profile(curve)))
            for curve in (
                b"curv" + struct.pack(">4xIH", 1, 461),
                b"curv" + struct.pack(">4xI4H", 4, 0, 9000, 30_000, 65_535),
                build_parametric_curve(0, 2.6),
                build_parametric_curve(2, 2, 0.9, 0.05, 0.05),
                build_parametric_curve(3, 2.22, 0.91, 0.09, 0.222, 0.081),
                build_parametric_curve(4, 2, 0.9, 0.05, 0.3, 0.2, 0.02, 0.01),
            )
        ),
        (b"cICP", bytes([12, 13, 0, 1])),
        (b"gAMA", struct.pack(">I", 100_000)),
    ],
    ids=range(8),
)
def test_color_conversion_matches_8_bits_and_keeps_precision(chunk):
    samples = read_pixels(load_example("chelsea")).astype(np.uint16) * 257
    space = read_color_space(Image.open(encode_uint16_png(samples, chunk)))
    uint16_result, uint8_result = (
        load_uint16_image(encode_uint16_png(samples, chunk)).pixels / 257,
        read_pixels(to_srgb(load_example("chelsea"), space)),
    )
    assert (
        np.abs(uint16_result - uint8_result).mean() < 0.6 and np.abs(uint16_result - samples / 257).mean() > 2
    )
    ramp = np.arange(30_000, 31_000, dtype=np.uint16)[None, :, None].repeat(3, 2)
    assert len(np.unique(load_uint16_image(encode_uint16_png(ramp, chunk)).pixels[..., 1])) > 500


def test_uint8_image_is_scaled_to_uint16():
    load_example("coffee").save(file := io.BytesIO(), "PNG")
    assert not read_image_header(file).is_high_bit_depth and np.array_equal(
        load_uint16_image(file).pixels, 257 * read_pixels(load_example("coffee"))
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_all_16_bits_are_encoded(tmp_path, suffix, seed):
    shape = [(1, 1), (300, 301), (3, 70_000), (17, 5), (250, 280), (2, 9)][seed]
    samples, path = generate_uint16_noise(3 + seed % 2, seed, shape), tmp_path / f"a{suffix}"
    DeepImage(samples).save(path)
    order = [2, 1, 0, 3][: samples.shape[2]]
    reference = tifffile.imread(path) if suffix == ".tif" else cv2.imread(str(path), -1)[..., order]
    assert np.array_equal(reference, samples) and np.array_equal(load_uint16_image(path).pixels, samples)


def test_resize_keeps_precision_and_excludes_hidden_colors():
    samples = np.full((20, 40, 4), (1001, 2002, 3003, 65_535), np.uint16)
    samples[:, 20:] = 65_535, 0, 0, 0
    resized = load_uint16_image(DeepImage(samples), 10).pixels
    assert resized.shape == (10, 20, 4) and (resized[resized[..., 3] > 0, :3] == (1001, 2002, 3003)).all()


def test_errors_name_their_cause(tmp_path):
    (truncated := tmp_path / "cut.png").write_bytes(
        encode_uint16_png(generate_uint16_noise()).getvalue()[:200]
    )
    with pytest.raises(StylekitError, match=r"cut\.png"):
        load_uint16_image(truncated)
    with pytest.raises(StylekitError, match="uint16"):
        DeepImage(np.zeros((4, 4, 3)))
    with pytest.raises(StylekitError, match=r"\.png or a \.tif"):
        DeepImage(generate_uint16_noise()).save(tmp_path / "a.jpg")
