"""Sample formats, embedded profiles and PSD variants that Pillow alone reads incorrectly."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from conftest import measure_distance, read_pixels
from helpers.images import (
    BT2020,
    IMAGE,
    build_swapped_icc_profile,
    encode_hlg,
    encode_image,
    encode_pq,
    encode_rgb_tiff,
    encode_tiff,
    encode_uint16_png,
    encode_with_opencv,
    generate_uint16_noise,
)
from PIL import Image, ImageCms

from stylekit.errors import ImageError
from stylekit.image.color import ColorSpace, encode_srgb, linearize, to_srgb
from stylekit.io.image.loading import load_image
from stylekit.io.image.opening import read_image_header
from stylekit.io.image.uint16_color import _interpolate_uint8_conversion
from stylekit.io.image.uint16_loading import load_uint16_image

GRAY = read_pixels(IMAGE.convert("L"))
SWAPPED_PROFILE = build_swapped_icc_profile()
SWAPPED_IMAGE = Image.merge("RGB", IMAGE.split()[::-1])


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"byteorder": ">", "compression": "zlib"}])
@pytest.mark.parametrize(
    ("dtype", "white", "photometric"),
    [
        ("u1", 255, "miniswhite"),
        ("u2", 65_535, "miniswhite"),
        ("f4", 1, "miniswhite"),
        ("u4", 2**32 - 1, "minisblack"),
        ("u4", 65_535, "minisblack"),
        ("i2", 32_767, "minisblack"),
        ("i4", 2**31 - 1, "minisblack"),
        ("i4", 255, "minisblack"),
    ],
)
def test_grayscale_tiff_is_scaled_by_its_sample_format(dtype, white, photometric, options):
    samples = (255 - GRAY if photometric == "miniswhite" else GRAY) / 255 * white
    samples = (samples if dtype == "f4" else samples.round()).astype(dtype)
    file = encode_tiff(samples, photometric=photometric, **options)
    assert np.array_equal(read_pixels(load_image(file))[..., 0], GRAY)
    assert np.abs(load_uint16_image(file).pixels[..., 0] / 257 - GRAY).max() < 0.01


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "f4"])
def test_negative_samples_are_refused(dtype):
    for load in load_image, load_uint16_image:
        with pytest.raises(ImageError, match="signed"):
            load(encode_tiff((GRAY - 128).astype(dtype)))


@pytest.mark.parametrize("channel_count", [3, 4])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "rowsperstrip": 4, "extratags": [(274, "H", 1, 6)]},
        {"compression": "zlib", "predictor": True, "rowsperstrip": 4, "bigtiff": True},
        {"compression": "zlib", "tile": (16, 16), "byteorder": ">"},
        {"tile": (16, 16)},
    ],
)
def test_planar_tiff_keeps_16_bits(channel_count, options):
    samples = generate_uint16_noise(channel_count, shape=(20, 37))
    options = options | {"extrasamples": ["unassalpha"] * (channel_count - 3)}
    file = encode_rgb_tiff(np.moveaxis(samples, -1, 0), planarconfig="separate", **options)
    assert np.array_equal(
        load_uint16_image(file).pixels, np.rot90(samples, -1) if "extratags" in options else samples
    )


def test_cmyk_tiff_keeps_16_bits():
    samples = generate_uint16_noise(4)
    samples[..., 3] = 0
    decoded = load_uint16_image(encode_tiff(samples, photometric="separated")).pixels
    assert np.array_equal(decoded, 65_535 - samples[..., :3])


def test_interpolated_profile_conversion_matches_8_bits_and_is_continuous():
    space, samples = ColorSpace(profile=SWAPPED_PROFILE), generate_uint16_noise(shape=(40, 40))
    expected = read_pixels(to_srgb(Image.fromarray((samples / 257).round().astype(np.uint8)), space))
    _interpolate_uint8_conversion(space, "RGB", samples)
    assert np.abs(samples / 257 - expected).mean() < 0.5 and len(np.unique(samples)) > 3000


@pytest.mark.parametrize("channel_count", [1, 3])
def test_linear_16_bit_shadows_keep_every_8_bit_level(channel_count):
    expected = np.arange(64)
    samples = (linearize(expected / 255, "sRGB") * 65_535).round()[None, :, None].repeat(channel_count, 2)
    image = load_image(encode_uint16_png(samples, (b"gAMA", struct.pack(">I", 100_000))))
    assert np.array_equal(read_pixels(image)[0, :, 1], expected)


def encode_hdr_heif(linear, transfer, curve):
    samples = (curve(linear.clip(1e-9) @ np.transpose(BT2020)) * 65_535).round().astype(np.uint16)
    image = pillow_heif.from_bytes("RGB;16", samples.shape[1::-1], samples.tobytes())
    codes = {"color_primaries": 9, "transfer_characteristics": transfer, "matrix_coefficients": 9}
    image.save(file := io.BytesIO(), quality=-1, chroma=444, **codes)
    return file


@pytest.mark.parametrize(("transfer", "curve"), [(16, encode_pq), (18, encode_hlg)])
def test_hdr_still_is_tone_mapped_only_as_far_as_its_peak_requires(transfer, curve):
    linear = linearize(read_pixels(IMAGE) / 255, "sRGB")
    file = encode_hdr_heif(linear, transfer, curve)
    assert read_image_header(file).is_high_bit_depth and measure_distance(load_image(file), IMAGE) < 1.5
    ramp = np.linspace(0.1, 4, 64)[None, :, None].repeat(16, 0).repeat(3, 2)
    decoded = load_uint16_image(encode_hdr_heif(ramp, transfer, curve)).pixels[8, :, 1] / 65_535
    assert (np.diff(decoded) > 0).all() and decoded[0] == pytest.approx(encode_srgb(ramp[0, 0, 0]), abs=0.01)


def test_16_bit_jpeg_2000_is_read_in_grayscale_and_refused_in_color():
    white = np.full((64, 64, 3), 65_535, np.uint16)
    assert load_image(encode_with_opencv(white[..., :1], ".jp2")).getextrema() == ((255, 255),) * 3
    head, _, codestream = encode_with_opencv(white, ".jp2").getvalue().partition(b"jp2c")
    for data in head + b"jp2c" + codestream, head[:-4] + b"\0\0\0\0jp2c" + codestream, codestream:
        with pytest.raises(ImageError, match="16-bit color JPEG 2000"):
            load_image(data)


def encode_jp2(image, color_specification):
    data = encode_image(image, "JPEG2000").getvalue()
    start, end = data.index(b"jp2h") - 4, data.index(b"jp2c") - 4
    boxes = data[start + 8 : start + 30] + struct.pack(">I4s", 8 + len(color_specification), b"colr")
    boxes += color_specification
    return data[:start] + struct.pack(">I4s", 8 + len(boxes), b"jp2h") + boxes + data[end:]


def test_jpeg_2000_profile_is_applied_and_unknown_color_space_is_refused():
    assert measure_distance(load_image(encode_jp2(SWAPPED_IMAGE, b"\2\0\0" + SWAPPED_PROFILE)), IMAGE) < 1
    assert measure_distance(load_image(encode_image(IMAGE, "JPEG2000", no_jp2=True)), IMAGE) == 0
    with pytest.raises(ImageError, match="JPEG 2000 color space 21"):
        load_image(encode_jp2(IMAGE, struct.pack(">BxxI", 1, 21)))


def test_bmp_profile_is_applied():
    data = encode_image(SWAPPED_IMAGE, "BMP").getvalue()
    extension = struct.pack("<16x4s52xII4x", b"DEBM", 124 + len(data) - 54, len(SWAPPED_PROFILE))
    data = data[:10] + struct.pack("<II", 138, 124) + data[18:54] + extension + data[54:] + SWAPPED_PROFILE
    assert measure_distance(load_image(data), IMAGE) < 1


def test_gif_profile_is_applied():
    data = encode_image(SWAPPED_IMAGE, "GIF").getvalue()
    blocks = [
        b"ICCRGBG1012",
        *(SWAPPED_PROFILE[i : i + 255] for i in range(0, len(SWAPPED_PROFILE), 255)),
        b"",
    ]
    extension = b"!\xff" + b"".join(bytes([len(block)]) + block for block in blocks)
    assert measure_distance(load_image(data[:781] + extension + data[781:]), IMAGE) < 4


@pytest.mark.parametrize("format_name", ["png", "ppm", "tif", "planar", "pgm"])
def test_truncated_16_bit_file_is_refused(format_name):
    samples = generate_uint16_noise(shape=(10, 20))
    if format_name in ("tif", "planar"):
        data = encode_rgb_tiff(samples if format_name == "tif" else np.moveaxis(samples, -1, 0)).getvalue()
    else:
        data = encode_with_opencv(
            samples[..., :1] if format_name == "pgm" else samples, f".{format_name}"
        ).getvalue()
    for missing_bytes in (60, 120, samples.nbytes // (6 if format_name == "pgm" else 2)):
        for load in load_image, load_uint16_image:
            with pytest.raises(ImageError):
                load(data[:-missing_bytes])


def encode_psd(channels, layer_count=1, rle=False, resources=(), bits=8, color_mode=3, version=1):
    height, width = channels[0].shape
    header = struct.pack(">4sH6xHIIHH", b"8BPS", version, len(channels), height, width, bits, color_mode)
    blocks = b"".join(struct.pack(">4sH2xI", b"8BIM", key, len(data)) + data for key, data in resources)
    rows = [row.astype(np.uint8).tobytes() for channel in channels for row in channel]
    if rle:
        rows = [struct.pack(">H", width + 1) * len(rows), *(bytes([width - 1]) + row for row in rows)]
    layers = struct.pack(">IIh", 6, 2, layer_count)
    return header + struct.pack(">II", 0, len(blocks)) + blocks + layers + bytes([0, rle]) + b"".join(rows)


CHANNELS = list(np.moveaxis(read_pixels(IMAGE), -1, 0))


@pytest.mark.parametrize("rle", [False, True])
@pytest.mark.parametrize("selection_count", [0, 1, 2])
def test_psd_saved_selections_are_not_transparency(rle, selection_count):
    selections = [GRAY] * selection_count
    assert measure_distance(load_image(encode_psd(CHANNELS + selections, rle=rle)), IMAGE) == 0
    gray = load_image(encode_psd([GRAY, *selections], rle=rle, color_mode=1))
    assert np.array_equal(read_pixels(gray)[..., 0], GRAY)
    cmyk = [*CHANNELS, np.full_like(GRAY, 255), *selections]
    assert measure_distance(load_image(encode_psd(cmyk, rle=rle, color_mode=4)), IMAGE) == 0
    matted = [(255 - (255 - channel) * 0.6).round() for channel in CHANNELS]
    image = load_image(encode_psd([*matted, np.full_like(GRAY, 153), *selections], -1, rle))
    assert (
        image.getchannel("A").getextrema() == (153, 153)
        and measure_distance(image.convert("RGB"), IMAGE) < 0.6
    )


def test_psd_keeps_its_profile_and_resolution():
    profile = ImageCms.ImageCmsProfile(io.BytesIO(SWAPPED_PROFILE)).tobytes()
    resources = [(1005, struct.pack(">I4xI4x", 300 << 16, 300 << 16)), (1039, profile)]
    image = load_image(encode_psd(CHANNELS[::-1], resources=resources))
    assert measure_distance(image, IMAGE) < 1 and image.info == {"dpi": (300, 300)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resources": [(1057, b"\0\0\0\1\0\0")]}, "no composite"),
        ({"bits": 16}, "16 bits"),
        ({"bits": 32}, "32 bits"),
        ({"color_mode": 9}, "Lab"),
        ({"color_mode": 8}, "Duotone"),
        ({"color_mode": 7}, "Multichannel"),
        ({"color_mode": 1, "layer_count": -1}, "transparency"),
        ({"version": 2}, "PSB"),
    ],
)
def test_unsupported_psd_is_refused_with_its_cause(options, cause):
    with pytest.raises(ImageError, match=f"PSD.*{cause}"):
        load_image(encode_psd(CHANNELS, **options))


@pytest.mark.parametrize("rle", [False, True])
def test_truncated_psd_is_refused(rle):
    with pytest.raises(ImageError, match="truncated"):
        load_image(encode_psd(CHANNELS, rle=rle)[:-200])
