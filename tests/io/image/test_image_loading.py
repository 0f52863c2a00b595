import io
import re
import struct
import zlib
from pathlib import Path
from random import Random

import numpy as np
import pytest
from conftest import measure_distance, read_pixels
from helpers.images import IMAGE, build_swapped_icc_profile, encode_image
from PIL import Image

from stylekit.errors import ImageError
from stylekit.io.image.discovery import find_images
from stylekit.io.image.encoding import FORMATS
from stylekit.io.image.loading import load_image

SAMPLE_DIRECTORY = Path(__file__).parents[4] / "shared" / "files"


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF"])
def test_every_format_is_decoded(format_name):
    assert measure_distance(load_image(encode_image(IMAGE, format_name, quality=95)), IMAGE) < 4


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
@pytest.mark.parametrize(
    ("tag", "stored"),
    [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (5, "TRANSPOSE"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_exif_orientation_is_applied(format_name, tag, stored):
    exif = Image.Exif()
    exif[274] = tag
    file = encode_image(IMAGE.transpose(Image.Transpose[stored]), format_name, exif=exif, quality=95)
    assert measure_distance(load_image(file), IMAGE) < 4
    assert load_image(file, 8).size == (12, 8)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_icc_profile_is_applied_and_removed(mode):
    stored = Image.new("RGB", (4, 4), (255, 0, 0)).convert(mode)
    image = load_image(encode_image(stored, "PNG", icc_profile=build_swapped_icc_profile()))
    assert image.getpixel((0, 0)) == pytest.approx((0, 0, 255), abs=2)
    assert image.info == {}


def test_corrupt_icc_profile_is_ignored():
    assert measure_distance(load_image(encode_image(IMAGE, "PNG", icc_profile=b"nonsense")), IMAGE) == 0


@pytest.mark.parametrize(
    ("mode", "format_name"), [("CMYK", "JPEG"), ("L", "JPEG"), ("P", "PNG"), ("1", "PNG"), ("LA", "PNG")]
)
def test_every_mode_is_converted_to_rgb(mode, format_name):
    stored = IMAGE.convert(mode)
    assert (
        measure_distance(load_image(encode_image(stored, format_name, quality=98)), stored.convert("RGB")) < 2
    )


@pytest.mark.parametrize(
    ("dtype", "scale", "format_name"),
    [("<u2", 257, "PNG"), ("<u2", 257, "TIFF"), (">u2", 257, "TIFF"), ("f4", 1 / 255, "TIFF")],
)
def test_high_bit_depth_grayscale_is_scaled(dtype, scale, format_name):
    gray = IMAGE.convert("L")
    stored = Image.fromarray((read_pixels(gray) * scale).astype(dtype))
    assert measure_distance(load_image(encode_image(stored, format_name)), gray.convert("RGB")) == 0


@pytest.mark.parametrize(
    ("mode", "transparent", "opaque"),
    [("P", 1, 2), ("L", 1, 2), ("I;16", 1, 9000), ("RGB", (1, 2, 3), (9, 9, 9))],
)
def test_transparent_color_becomes_alpha(mode, transparent, opaque):
    stored = Image.new(mode, (2, 1), opaque)
    if mode == "P":
        stored.putpalette(range(9))
    stored.putpixel((0, 0), transparent)
    assert read_pixels(load_image(encode_image(stored, "PNG", transparency=transparent)))[
        0, :, 3
    ].tolist() == [
        0,
        255,
    ]


def test_mpo_secondary_frame_is_ignored():
    file = encode_image(IMAGE, "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))], quality=95)
    assert measure_distance(load_image(file), IMAGE) < 4


def test_postscript_is_rejected():
    with pytest.raises(ImageError, match="not an image"):
        load_image(encode_image(IMAGE, "EPS"))


def test_input_image_is_not_modified():
    image = IMAGE.copy()
    image.info["comment"] = "original"
    assert load_image(image).info == {}
    assert image.info["comment"] == "original"


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_oversized_image_is_rejected_from_header(side):
    data = encode_image(IMAGE, "PNG").getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(ImageError, match="250 megapixels"):
        load_image(io.BytesIO(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]))


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF"])
def test_truncated_file_raises_at_any_offset(format_name):
    data, rng = encode_image(IMAGE, format_name).getvalue(), Random(0)
    for _ in range(10):
        with pytest.raises(ImageError):
            load_image(io.BytesIO(data[: rng.randrange(len(data) * 3 // 4)]))


@pytest.mark.parametrize("suffix", FORMATS)
def test_encoded_image_round_trips(suffix):
    image = IMAGE.copy()
    if FORMATS[suffix].supports_alpha:
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    assert measure_distance(load_image(io.BytesIO(FORMATS[suffix].encode(image))), image) < 3


def test_find_images_skips_hidden_files_and_symlink_cycles(tmp_path):
    for name in ["b.JPG", "a/c.png", ".DS_Store", "._b.JPG", ".git/d.png", "notes.txt", "scan.pdf"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / "b.JPG", tmp_path / "a" / "c.png"]


def list_sample_files():
    lines = (SAMPLE_DIRECTORY / "README.md").read_text().splitlines() if SAMPLE_DIRECTORY.exists() else []
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return [
        pytest.param(r[0], r[4], r[5], r[7], id=r[0]) for r in rows if r and re.fullmatch(r"[\d,]+", r[-1])
    ]


@pytest.mark.parametrize(("name", "size", "alpha", "mean"), list_sample_files())
def test_sample_files_match_their_manifest(name, size, alpha, mean, stylizer):
    # PngSuite's files declare linear light, but their listed means are of the samples as stored.
    data = re.sub(
        rb"\0\0\0\x04gAMA.{8}", b"", (SAMPLE_DIRECTORY / name).read_bytes(), count=1, flags=re.DOTALL
    )
    result = stylizer.stylize(io.BytesIO(data), Image.new("RGB", (8, 8)), strength=0)
    assert f"{result.width}x{result.height}" == size
    assert (result.mode == "RGBA") == alpha.startswith("yes")
    loaded = np.asarray(load_image(data))
    visible = np.asarray(result.convert("RGBA"))[..., 3] > 0
    assert np.array_equal(np.asarray(result)[visible], loaded[visible])
    assert loaded[..., :3].mean((0, 1)) == pytest.approx([int(n) for n in mean.split(",")], abs=2)
    if transparent := re.search(r"(\d+) px", alpha):
        assert result.getchannel("A").histogram()[0] == int(transparent[1])
