"""RAW files, multi-page TIFFs, malformed tags, and isolation from the host program's Pillow settings."""

import io
import struct
import subprocess
import sys
import weakref
import zlib
from pathlib import Path
from random import Random

import pytest
from conftest import assert_one_line, measure_distance
from helpers.images import IMAGE, build_swapped_icc_profile, encode_image
from PIL import Image, ImageFile, PngImagePlugin

from stylekit.errors import ImageError
from stylekit.io.image.loading import load_image
from stylekit.io.image.opening import read_image_header

SUBFILE, BITS, COMPRESSION, PHOTOMETRIC = 254, 258, 259, 262
MAKE, SAMPLES, SUB_IFDS, FORMAT = 271, 277, 330, 339


def build_tiff(*frames, child=None):
    """Each frame is (gray value, side, extra tags). `child` is a SubIFD of the first frame."""
    data = bytearray(b"II*\0\0\0\0\0")

    def append_frame(value, side, extra_tags):
        tags = {256: side, 257: side, BITS: 8, PHOTOMETRIC: 1, 273: len(data), 279: side * side} | extra_tags
        data.extend(bytes([value]) * side * side)
        start = len(data)
        data.extend(struct.pack("<H", len(tags)))
        for tag in sorted(tags):
            data.extend(struct.pack("<HHII", tag, 4, 1, tags[tag]))
        data.extend(bytes(4))
        return start

    link_offset, children = 4, {SUB_IFDS: append_frame(*child)} if child else {}
    for value, side, extra_tags in frames:
        data[link_offset : link_offset + 4] = struct.pack(
            "<I", append_frame(value, side, extra_tags | children)
        )
        link_offset, children = len(data) - 4, {}
    return bytes(data)


PREVIEW = (10, 8, {SUBFILE: 1})
RAW_FILES = {
    "dng": build_tiff((10, 8, {SUBFILE: 1, 50706: 0x0401}), child=(99, 32, {PHOTOMETRIC: 34892})),
    "nef": build_tiff(PREVIEW, child=(99, 32, {PHOTOMETRIC: 32803})),
    "arw": build_tiff(PREVIEW, child=(99, 32, {COMPRESSION: 32767})),
    "pef": build_tiff((99, 32, {PHOTOMETRIC: 32803, COMPRESSION: 65535})),
    "another make": build_tiff((10, 8, {SUBFILE: 1, MAKE: 1}), child=(99, 32, {})),
    "cr2": (preview_tiff := build_tiff(PREVIEW))[:8] + b"CR\2\0" + preview_tiff[12:],
    "cr3": b"\0\0\0\x18ftypcrx \0\0\0\1crx isom",
    "orf": b"IIRO" + preview_tiff[4:],
    "rw2": b"IIU\0" + preview_tiff[4:],
    "raf": b"FUJIFILMCCD-RAW 0201" + encode_image(IMAGE, "JPEG").getvalue(),
}


@pytest.mark.parametrize("format_name", RAW_FILES)
def test_raw_file_is_rejected(format_name):
    with pytest.raises(ImageError, match="RAW file"):
        load_image(io.BytesIO(RAW_FILES[format_name]))


@pytest.mark.parametrize(("name", "format_name"), [("a.dng", "dng"), ("a.jpg", "nef"), ("a.mov", "cr3")])
def test_raw_file_is_detected_regardless_of_extension(cli, name, format_name):
    Path(name).write_bytes(RAW_FILES[format_name])
    assert_one_line(cli(f"stylize {name} style.jpg", exit_code=1), 1, name, "RAW file")


@pytest.mark.parametrize(
    ("frames", "child", "pages"),
    [
        ([(99, 32, {}), (50, 16, {})], None, 2),
        ([(99, 32, {}), (50, 32, {PHOTOMETRIC: 77}), PREVIEW], None, 2),
        ([(99, 32, {MAKE: 1}), PREVIEW, (0, 32, {SUBFILE: 4})], PREVIEW, 1),
        ([(99, 32, {}), (50, 16, {322: 16, 323: 16})], None, 1),
        ([PREVIEW, (99, 32, {})], None, 1),
        ([(99, 32, {SUBFILE: 1})], None, 1),
    ],
)
def test_tiff_pages_exclude_previews(frames, child, pages):
    file = io.BytesIO(build_tiff(*frames, child=child))
    assert load_image(file).getcolors() == [(32 * 32, (99, 99, 99))]
    assert read_image_header(file).page_count == pages


def test_tiff_with_cyclic_directories_is_read():
    data = build_tiff((99, 8, {}))
    assert read_image_header(io.BytesIO(data[:-4] + data[4:8])).page_count == 1


def test_12_bit_grayscale_is_scaled_to_full_range():
    data = build_tiff((255, 16, {256: 8, 257: 8, BITS: 12}))
    assert load_image(io.BytesIO(data)).getcolors() == [(64, (255, 255, 255))]


@pytest.mark.parametrize(
    ("tags", "description"),
    [
        ({BITS: 32, SAMPLES: 3, FORMAT: 3, PHOTOMETRIC: 2}, "3-channel 32-bit floating-point"),
        ({BITS: 16, SAMPLES: 2, 338: 2}, "2-channel 16-bit integer"),
    ],
)
def test_unsupported_tiff_error_describes_sample_format(tags, description):
    with pytest.raises(ImageError, match=f"TIFF.*{description}"):
        load_image(io.BytesIO(build_tiff((0, 8, tags))))


def build_rotated_exif(tag, tag_type, count, value):
    entries = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", tag, tag_type, count, value)
    return b"Exif\0\0II*\0\x08\0\0\0\2\0" + entries + bytes(4) + struct.pack("<ii", -72, 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP"])
def test_orientation_is_applied_despite_malformed_tags(format_name):
    rng, value_offset = Random(0), struct.pack("<I", 38)
    malformed_entries = [
        (282, 10, 1, value_offset),
        (282, 2, 3, b"72"),
        (0x8769, 4, 1, b"\xff\xff"),
        (305, 2, 999, value_offset),
    ]
    malformed_entries += [
        (rng.choice([282, 296, 318, 0x8769, 0x8825]), rng.randint(1, 12), 1, value_offset) for _ in range(20)
    ]
    for entry in malformed_entries:
        file = encode_image(
            IMAGE.transpose(Image.Transpose.ROTATE_90),
            format_name,
            exif=build_rotated_exif(*entry),
            quality=95,
        )
        assert measure_distance(load_image(file), IMAGE) < 4


def test_avif_orientation_is_applied_despite_malformed_tags():
    exif = Image.Exif()
    exif[274], exif[283] = 6, 72.0
    data = encode_image(IMAGE.transpose(Image.Transpose.ROTATE_90), "AVIF", exif=exif, quality=95).getvalue()
    offset = data.index(struct.pack(">HH", 283, 5))
    data = data[:offset] + struct.pack(">HHI4s", 283, 2, 3, b"72") + data[offset + 12 :]
    assert measure_distance(load_image(io.BytesIO(data)), IMAGE) < 4


def test_png_with_large_xmp_is_decoded():
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "<rdf:li/>" * 300_000, zip=True)
    assert measure_distance(load_image(encode_image(IMAGE, "PNG", pnginfo=info)), IMAGE) == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF"])
def test_host_max_image_pixels_is_ignored(format_name, monkeypatch):
    file = encode_image(IMAGE, format_name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert load_image(file).size == IMAGE.size


@pytest.mark.filterwarnings("error")
def test_200_megapixels_are_within_the_limit():
    data = encode_image(IMAGE, "PNG").getvalue()
    header = b"IHDR" + struct.pack(">II", 16_320, 12_240) + data[24:29]
    file = io.BytesIO(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert read_image_header(file).suffix == ".png"


def test_host_load_truncated_images_is_ignored(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(ImageError, match="truncated"):
        load_image(io.BytesIO(encode_image(IMAGE, "JPEG").getvalue()[:-500]))


HOST_PROGRAM = """
import sys, warnings
import numpy
from PIL import Image, ImageFile, PngImagePlugin

def get_state():
    limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, ImageFile.LOAD_TRUNCATED_IMAGES
    return limits, list(warnings.filters), dict(Image.OPEN), dict(Image.SAVE), dict(Image.EXTENSION)

def assert_state_unchanged(*_):
    assert get_state() == before

before = get_state()
from stylekit.io.image.loading import load_image
load_image(sys.argv[1])
assert not {"av", "pillow_heif", "PIL.ImageCms", "torch"} & sys.modules.keys()
load_image(sys.argv[2])
sys.setprofile(assert_state_unchanged)
for name in sys.argv[1:]:
    assert type(load_image(name)) is Image.Image
"""


def test_loading_preserves_host_state_and_jpeg_imports_no_heavy_module(tmp_path):
    for format_name in ("JPEG", "HEIF"):
        (tmp_path / format_name).write_bytes(encode_image(IMAGE, format_name).getvalue())
    subprocess.run([sys.executable, "-c", HOST_PROGRAM, tmp_path / "JPEG", tmp_path / "HEIF"], check=True)


def test_loaded_image_is_neither_copied_nor_retained(monkeypatch):
    file = encode_image(IMAGE, "JPEG")
    monkeypatch.setattr(Image.Image, "copy", None)
    image = load_image(file)
    assert load_image(image) is image and not file.closed
    reference = weakref.ref(image)
    del image
    assert reference() is None


def test_input_image_is_unmodified_and_reusable():
    image = Image.new("RGB", (4, 4), "red")
    loaded = load_image(image)
    image.info["icc_profile"] = build_swapped_icc_profile()
    assert load_image(image).getpixel((0, 0))[2] > 250 and image.getpixel((0, 0)) == (255, 0, 0)
    image.paste("black", (0, 0, 4, 4))
    assert loaded.getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP"])
def test_corrupt_header_loads_or_raises_image_error(format_name):
    data, rng = encode_image(IMAGE.resize((8, 8)), format_name).getvalue(), Random(0)
    for _ in range(40):
        corrupted = bytearray(data)
        corrupted[rng.randrange(100)] = rng.randrange(8)
        try:
            assert load_image(io.BytesIO(corrupted)).mode in ("RGB", "RGBA")
        except ImageError as error:
            assert "the input" in str(error)
