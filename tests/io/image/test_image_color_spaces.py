"""Every way of tagging a color space, in a still image or a video, decodes to the same sRGB image."""

import io
import struct
from random import Random

import av
import numpy as np
import pytest
from conftest import measure_distance, read_pixels
from helpers.images import BT2020, IMAGE, build_swapped_icc_profile, encode_hlg, encode_image, encode_pq
from PIL import Image, ImageCms, PngImagePlugin

from stylekit.io.image.loading import load_image

# From linear sRGB, as published in SMPTE EG 432-1 and by Adobe.
P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
ADOBE = [[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]]
ADOBE_XY = (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Dark enough to be unaffected by tone mapping.
COLORS = [(170, 70, 60), (70, 160, 80), (70, 80, 170), (120, 120, 120)]
CHART = Image.fromarray(np.uint8([COLORS])).resize((128, 32), Image.Resampling.NEAREST)


def encode_srgb(linear):
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def encode_chart(matrix, curve):
    linear = ((read_pixels(CHART) / 255 + 0.055) / 1.055) ** 2.4
    return Image.fromarray((255 * curve(linear @ np.transpose(matrix))).round().astype(np.uint8))


def assert_matches_chart(image, tolerance=2):
    assert read_pixels(image)[16, 16::32, :3] == pytest.approx(np.array(COLORS), abs=tolerance)


def encode_png(image, *chunks, **options):
    info = PngImagePlugin.PngInfo()
    for name, data in chunks:
        info.add(name, data)
    return encode_image(image, "PNG", pnginfo=info, **options)


def encode_with_code_points(image, format_name, primaries, transfer):
    if format_name == "PNG":
        return encode_png(image, (b"cICP", bytes([primaries, transfer, 0, 1])))
    if format_name == "HEIF":
        codes = {"color_primaries": primaries, "transfer_characteristics": transfer}
        return encode_image(image, format_name, quality=-1, chroma=444, save_nclx_profile=True, **codes)
    data = encode_image(image, format_name, quality=100, subsampling="4:4:4").getvalue()
    offset = data.index(b"colrnclx") + 8
    return io.BytesIO(data[:offset] + struct.pack(">HH", primaries, transfer) + data[offset + 4 :])


SPACES = [
    (9, 16, BT2020, encode_pq),
    (9, 18, BT2020, encode_hlg),
    (12, 16, P3, encode_pq),
    (12, 13, P3, encode_srgb),
    (9, 1, BT2020, encode_srgb),
]
SPACES.append((1, 8, np.eye(3), np.asarray))


def transcode_to_png(stored, format_name, primaries, transfer):
    """Include the YUV rounding of `format_name`, since one PQ step is several sRGB steps."""
    return encode_with_code_points(
        load_image(encode_with_code_points(stored, format_name, 1, 13)), "PNG", primaries, transfer
    )


@pytest.mark.parametrize(("primaries", "transfer", "matrix", "curve"), SPACES)
def test_code_points_are_applied_to_still_images(primaries, transfer, matrix, curve):
    stored = encode_chart(matrix, curve)
    assert_matches_chart(load_image(encode_with_code_points(stored, "PNG", primaries, transfer)), tolerance=5)
    for format_name in ("AVIF", "HEIF"):
        image = load_image(encode_with_code_points(stored, format_name, primaries, transfer))
        assert (
            measure_distance(image, load_image(transcode_to_png(stored, format_name, primaries, transfer)))
            == 0
        )
        assert measure_distance(image, CHART) < 3


@pytest.mark.parametrize(("primaries", "transfer", "matrix", "curve"), SPACES)
def test_video_colors_match_still_image(cli, primaries, transfer, matrix, curve):
    with av.open("a.mkv", "w") as container:
        video = container.add_stream("ffv1", 25, width=128, height=32, pix_fmt="bgr0")
        video.codec_context.color_primaries, video.codec_context.color_trc = primaries, transfer
        container.mux(
            video.encode(av.VideoFrame.from_image(encode_chart(matrix, curve))) + video.encode(None)
        )
    cli("stylize a.mkv style.jpg --strength 0 -o b.gif")
    still = load_image(encode_with_code_points(encode_chart(matrix, curve), "PNG", primaries, transfer))
    assert measure_distance(Image.open("b.gif").convert("RGB"), still) == 0


@pytest.mark.parametrize("format_name", ["PNG", "AVIF"])
def test_hdr_pil_image_keeps_alpha(format_name):
    stored = encode_chart(BT2020, encode_pq)
    stored.putalpha(100)
    image = load_image(Image.open(encode_with_code_points(stored, format_name, 9, 16)))
    assert measure_distance(image.convert("RGB"), CHART) < 3
    assert image.getchannel("A").getextrema() == (100, 100)


def test_icc_cicp_tag_signals_hdr():
    profile = bytearray(SRGB_PROFILE)
    offset = profile.index(b"cprt")
    profile[offset : offset + 12] = struct.pack(">4sII", b"cicp", len(profile), 12)
    profile += b"cicp\0\0\0\0" + bytes([9, 16, 0, 1])
    assert_matches_chart(
        load_image(encode_image(encode_chart(BT2020, encode_pq), "PNG", icc_profile=bytes(profile))),
        tolerance=5,
    )


@pytest.mark.parametrize("signaling", ["index", "color space", "chromaticities"])
def test_adobe_rgb_is_detected_from_exif(signaling):
    exif = Image.Exif()
    exif[0x8769] = {
        "index": {0xA001: 0xFFFF, 0xA005: {1: "R03"}},
        "color space": {0xA001: 2},
        "chromaticities": {0xA001: 0xFFFF, 0xA500: 2.2},
    }[signaling]
    if signaling == "chromaticities":
        exif[318], exif[319] = ADOBE_XY[:2], ADOBE_XY[2:]
    stored = encode_chart(ADOBE, lambda linear: linear ** (1 / 2.2))
    options = {"exif": exif, "quality": 100, "subsampling": 0}
    assert_matches_chart(load_image(encode_image(stored, "JPEG", **options)), tolerance=4)
    # An editor converts the image and embeds its profile, but leaves the camera's tags.
    assert_matches_chart(load_image(encode_image(CHART, "JPEG", icc_profile=SRGB_PROFILE, **options)))


def build_gamma_chunk(value):
    return b"gAMA", struct.pack(">I", round(value * 100_000))


def build_chromaticity_chunk(values):
    return b"cHRM", struct.pack(">8I", *(round(value * 100_000) for value in values))


@pytest.mark.parametrize("value", [1, 1 / 1.8, 1 / 2.6])
def test_png_gamma_and_primaries_are_applied(value):
    assert_matches_chart(
        load_image(
            encode_png(encode_chart(np.eye(3), lambda linear: linear**value), build_gamma_chunk(value))
        )
    )
    stored = encode_chart(ADOBE, lambda linear: linear**value)
    assert_matches_chart(
        load_image(encode_png(stored, build_gamma_chunk(value), build_chromaticity_chunk(ADOBE_XY))),
        tolerance=3,
    )


@pytest.mark.parametrize(
    "chunks",
    [
        [
            build_gamma_chunk(0.45455),
            build_chromaticity_chunk((0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)),
        ],
        [build_gamma_chunk(1), (b"sRGB", b"\0")],
        [build_gamma_chunk(0), build_chromaticity_chunk([0] * 8)],
        [build_gamma_chunk(1), (b"cICP", bytes([1, 13, 0, 1]))],
    ],
)
def test_srgb_and_invalid_tags_leave_pixels_unchanged(chunks):
    assert measure_distance(load_image(encode_png(IMAGE, *chunks)), IMAGE) == 0


def test_png_precedence_is_cicp_then_profile_then_gamma():
    swapped = build_swapped_icc_profile()
    assert (
        measure_distance(
            load_image(encode_png(IMAGE, (b"cICP", bytes([1, 13, 0, 1])), icc_profile=swapped)), IMAGE
        )
        == 0
    )
    assert (
        measure_distance(load_image(encode_png(IMAGE, build_gamma_chunk(1), icc_profile=SRGB_PROFILE)), IMAGE)
        == 0
    )


def test_white_and_black_are_invariant_under_primaries():
    rng, black_and_white = Random(0), Image.fromarray(np.uint8([[[0] * 3, [255] * 3]]))
    for _ in range(8):
        coordinates = [max(0, value + rng.uniform(-0.1, 0.1)) for value in ADOBE_XY]
        assert (
            measure_distance(
                load_image(
                    encode_png(
                        black_and_white,
                        build_gamma_chunk(rng.uniform(0.3, 1)),
                        build_chromaticity_chunk(coordinates),
                    )
                ),
                black_and_white,
            )
            == 0
        )


def test_srgb_profile_skips_full_image_transform(monkeypatch):
    sizes, apply = [], ImageCms.ImageCmsTransform.apply
    monkeypatch.setattr(
        ImageCms.ImageCmsTransform,
        "apply",
        lambda self, *images: sizes.append(images[0].size) or apply(self, *images),
    )
    assert measure_distance(load_image(encode_image(IMAGE, "PNG", icc_profile=SRGB_PROFILE)), IMAGE) == 0
    assert IMAGE.size not in sizes
