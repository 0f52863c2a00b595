"""The HTTP API's results and its validation."""

import random
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from conftest import EXAMPLES, load_example, measure_distance
from helpers.server import (
    assert_error,
    encode_example,
    post_form,
    read_image,
    start_server,
    to_bytes,
    wait_until,
)
from PIL import ExifTags, Image, ImageOps

from stylekit import Stylizer
from stylekit.controls import Controls
from stylekit.server.fields import OUTPUT_FIELDS, SCALAR_CONTROLS, STYLIZE_FIELDS
from stylekit.server.style_cache import MAX_CACHED_UPLOADS
from stylekit.styles import list_styles

CONTENT, STYLE = encode_example("chelsea"), encode_example("night_cafe")
MASK = to_bytes(Image.linear_gradient("L").resize((48, 32)))


@pytest.fixture(scope="module")
def client():
    with start_server(Stylizer(device="cpu", max_pixels=4_000_000), max_pixels=4_000_000) as client:
        yield client


@pytest.mark.parametrize(
    "controls",
    [
        {"strength": 0.7, "detail": 0.2, "stroke": 2, "seed": 3, "keep_color": True, "matcher": "adain"},
        {"mask": MASK, "invert_mask": True, "detail_mask": MASK, "faces": "off", "size": "40x40"},
        {"mode": "photo", "size": 24},
    ],
)
def test_the_result_equals_the_python_result(client, stylizer, controls):
    response = post_form(client, content=CONTENT, style=STYLE, format="png", **controls)
    assert measure_distance(read_image(response), stylizer.stylize(CONTENT, STYLE, **controls)) == 0


def test_blends_and_regions_accept_names_and_uploads(client, stylizer):
    fields = {"blend": [STYLE], "blend_weight": [0.4], "region_mask": [MASK], "region_style": [STYLE]}
    response = post_form(client, content=CONTENT, style="starry-night", format="png", **fields)
    expected = stylizer.stylize(CONTENT, "starry-night", blend=[(STYLE, 0.4)], region=[(MASK, STYLE)])
    assert measure_distance(read_image(response), expected) == 0


def test_an_uploaded_lut_is_applied(client):
    rows = (f"{1 - r} {1 - g} {1 - b}" for b in (0, 1) for g in (0, 1) for r in (0, 1))
    inversion = "\n".join(["LUT_3D_SIZE 2", *rows]).encode()
    response = post_form(client, content=CONTENT, style=inversion, format="png")
    assert measure_distance(read_image(response), ImageOps.invert(load_example("chelsea", (48, 32)))) < 1


def test_every_control_of_a_single_image_is_a_documented_field(client):
    operation = client.get("/openapi.json").json()["paths"]["/v1/stylize"]["post"]
    fields = operation["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]
    assert tuple(fields) == STYLIZE_FIELDS and fields["stroke"]["maximum"] == 4
    assert Controls.__optional_keys__ - fields.keys() <= {"start", "duration", "fps", "look", "region"}
    manual = (Path(__file__).parents[2] / "docs/serve.md").read_text()
    assert [name for name in fields if f"`{name}`" not in manual] == []


def test_the_styles_are_listed_without_paths(client):
    styles = client.get("/v1/styles").json()
    assert [style["name"] for style in styles] == [style.name for style in list_styles()]
    assert "path" not in styles[0] and read_image(client.get(styles[0]["image"])).format == "WEBP"


def test_the_default_format_keeps_transparency(client):
    (cut_out := load_example("chelsea", (48, 32))).putalpha(Image.linear_gradient("L").resize((48, 32)))
    assert read_image(post_form(client, content=to_bytes(cut_out), style=STYLE)).mode == "RGBA"
    assert read_image(post_form(client, content=CONTENT, style=STYLE, format="")).format == "JPEG"


def test_decoding_rotates_and_never_enlarges(client):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    content = to_bytes(load_example("coffee"), "JPEG", exif=exif)
    response = post_form(client, "/v1/decode", content=content, size=32)
    assert read_image(response).size == (32, 48) and response.headers["X-Content-Size"] == "64x96"
    assert read_image(post_form(client, "/v1/decode", content=content, size=500)).size == (64, 96)


@pytest.mark.parametrize(
    ("fields", "status_code", "field"),
    [
        ({"content": None}, 422, "content"),
        ({"content": CONTENT[:200]}, 422, "content"),
        ({"content": [CONTENT, CONTENT]}, 422, "content"),
        ({"content": b"\0\0\0\x18ftypmp42" + bytes(64)}, 422, "content"),
        ({"content": to_bytes(Image.new("1", (2001, 2000)))}, 413, "content"),
        ({"style": to_bytes(Image.new("1", (2001, 2000)))}, 413, "style"),
        ({"style": None}, 422, "style"),
        ({"style": b"text"}, 422, "style"),
        ({"style": "stary-night"}, 422, "style"),
        ({"size": 15_000}, 413, "size"),
        ({"size": "9000x9000"}, 413, "size"),
        ({"strength": 2}, 422, "strength"),
        ({"strength": "nan"}, 422, "strength"),
        ({"strength": b"1"}, 422, "strength"),
        ({"detail": "0.1,0.2"}, 422, "detail"),
        ({"mode": "photo", "stroke": 2}, 422, "stroke"),
        ({"invert_mask": True}, 422, "invert_mask"),
        ({"detail_mask": encode_example("coffee", (32, 64))}, 422, "detail_mask"),
        ({"blend": [STYLE]}, 422, "blend_weight"),
        ({"blend": [STYLE] * 9, "blend_weight": [0.1] * 9}, 422, "blend"),
        ({"blend": [STYLE] * 2, "blend_weight": [0.6] * 2}, 422, "blend"),
        ({"refine": 201}, 422, "refine"),
        ({"format": "mp4"}, 422, "format"),
        ({"max_bytes": 1}, 422, "max_bytes"),
        ({"model": "run"}, 422, "model"),
    ],
)
def test_an_error_names_its_field(client, fields, status_code, field):
    assert_error(post_form(client, **{"content": CONTENT, "style": STYLE} | fields), status_code, field)


@pytest.mark.parametrize(
    "field", ["content", "style", "mask", "detail_mask", "blend", "region_mask", "region_style"]
)
def test_text_is_never_opened_as_a_path(client, field):
    fields = {"content": CONTENT, "style": STYLE, "blend": STYLE, "blend_weight": 0.5}
    fields |= {"region_mask": MASK, "region_style": STYLE, field: str(EXAMPLES / "chelsea.jpg")}
    assert_error(post_form(client, **fields), 422, field)


def test_a_file_in_the_working_directory_does_not_shadow_a_builtin_style(
    stylizer, client, tmp_path, monkeypatch
):
    expected = stylizer.stylize(CONTENT, "great-wave")
    monkeypatch.chdir(tmp_path)
    Path("great-wave").write_bytes(STYLE)
    assert (
        measure_distance(
            read_image(post_form(client, content=CONTENT, style="great-wave", format="png")), expected
        )
        == 0
    )


def test_random_text_is_accepted_or_refused_by_field(client):
    generator = random.Random(0)
    texts = (
        "-1",
        "0",
        "1e999",
        "inf",
        "null",
        "true",
        "9" * 5000,
        "1x",
        "0x0",
        "1,",
        "é\0",
        "[]",
        " ",
        "1:2",
        "²",
    )
    for _ in range(150):
        field, text = generator.choice((*SCALAR_CONTROLS, *OUTPUT_FIELDS)), generator.choice(texts)
        response = post_form(client, **{"content": CONTENT, "style": STYLE, "strength": 0, field: text})
        assert response.status_code == 200 or response.json()["field"] == field, (field, text, response.text)


def test_a_malformed_body_is_refused(client):
    assert_error(client.post("/v1/stylize", json={}), 415, "Content-Type")
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    assert_error(client.post("/v1/stylize", content=b"no parts", headers=headers), 400, None)
    truncated = b'--x\r\nContent-Disposition: form-data; name="strength"\r\n\r\n0.'
    assert_error(client.post("/v1/stylize", content=truncated, headers=headers), 400, None)
    assert_error(client.get("/v1/stylize"), 405, None)


def test_a_large_upload_is_not_written_to_disk(client):
    noise = np.random.default_rng(0).integers(0, 256, (800, 800, 3), np.uint8)
    with mock.patch.object(tempfile, "TemporaryFile", side_effect=AssertionError):
        response = post_form(client, "/v1/decode", content=to_bytes(Image.fromarray(noise), "BMP"), size=8)
    assert read_image(response).size == (8, 8)


def test_only_the_latest_uploaded_styles_are_cached(stylizer):
    styles = [encode_example("facets", (32 + index, 32)) for index in range(MAX_CACHED_UPLOADS + 1)]
    spy = mock.Mock(wraps=stylizer, takes_style=True)
    with start_server(spy) as client:

        def count_encodings(*styles):
            spy.encode.reset_mock()
            for style in styles:
                read_image(post_form(client, content=CONTENT, style=style, strength=0))
            return spy.encode.call_count

        assert count_encodings(*styles) == len(styles)
        assert (count_encodings(*styles[1:]), count_encodings(styles[0])) == (0, 1)


def test_a_stream_equals_live_frames_and_restarts_for_new_controls(client, stylizer):
    frames = [to_bytes(load_example("coffee", (100, 64)).crop((x, 0, x + 96, 64))) for x in (0, 2)]
    for seed in (0, 1):
        for frame, expected in zip(
            frames, stylizer.stylize_frames(frames, STYLE, live=True, seed=seed), strict=True
        ):
            response = post_form(client, content=frame, style=STYLE, stream="a", seed=seed, format="png")
            assert measure_distance(read_image(response), expected) == 0


def test_an_idle_stream_is_released(stylizer, monkeypatch):
    monkeypatch.setattr("stylekit.server.streams.STREAM_TIMEOUT_SECONDS", 0.1)
    closed_streams = []

    def stylize_frames(frames, **_):
        try:
            yield from frames
        finally:
            closed_streams.append(frames)

    with start_server(mock.Mock(stylize_frames=stylize_frames, takes_style=False)) as client:
        read_image(post_form(client, content=CONTENT, stream="a"))
        wait_until(lambda: closed_streams)
        assert len(closed_streams) == 1
