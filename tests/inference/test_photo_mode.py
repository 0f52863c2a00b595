"""Photo mode. Tests that depend on the model's output replace the model with a known function."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from conftest import (
    assert_one_line,
    extract_detail,
    load_example,
    measure_correlation,
    measure_distance,
    read_pixels,
    save_untrained_model,
)
from helpers.photo import build_color, patch_model, to_uint8_image
from PIL import Image, ImageOps

from stylekit import DeepImage, StylekitError, Stylizer
from stylekit.io.image.uint16_loading import load_uint16_image
from stylekit.io.lut import Lut

CONTENT, STYLE, OTHER_STYLE = load_example("coffee"), load_example("cafe_terrace"), load_example("rocket")
LEFT_MASK = Image.fromarray(np.uint8([[255, 0]])).resize(CONTENT.size, Image.Resampling.NEAREST)


@pytest.fixture
def transfer_colors(stylizer):
    return lambda content=CONTENT, style=STYLE, **controls: stylizer.stylize(
        content, style, mode="photo", **controls
    )


@pytest.fixture
def mock_model(monkeypatch):
    """Replaces the model with `function`, and returns the list of recorded calls."""
    return partial(patch_model, monkeypatch)


def build_skyline(noise=0.0):
    """Textured buildings below row 64, against a sky of one color."""
    rng, values = np.random.default_rng(0), np.full((128, 192, 3), (120.0, 150, 190))
    values[64:, 48:144] = 60 + rng.normal(0, 15, (32, 48, 1)).repeat(2, 0).repeat(2, 1)
    return values + rng.normal(0, noise, values.shape)


@pytest.mark.parametrize("seed", range(3))
def test_transfers_model_colors_without_strokes(transfer_colors, mock_model, seed):
    rng, content = np.random.default_rng(seed), load_example("rocket", (192, 128))
    tint = build_color(*np.sort(rng.uniform(0.1, 0.25, 3)))  # Not green, which a sky rejects.
    mock_model(lambda x: 0.8 * x + tint)
    clean = transfer_colors(content, content)
    assert measure_distance(clean, to_uint8_image(0.8 * read_pixels(content) + 255 * tint.ravel())) < 3
    mock_model(lambda x: 0.8 * x + tint + 0.08 * np.sin(np.arange(x.shape[-1]) * 0.7 + seed))
    assert measure_distance(transfer_colors(content, content), clean) < 4


def test_keeps_detail_that_the_model_flattens(transfer_colors, mock_model):
    mock_model(lambda x: 0 * x + 0.5)
    content = to_uint8_image(build_skyline())
    building_details = [
        extract_detail(x)[72:120, 56:136]
        for x in (content, transfer_colors(content, Image.new("RGB", (64, 64), "gray")))
    ]
    assert (
        measure_correlation(*building_details) > 0.95
        and building_details[1].std() > 0.3 * building_details[0].std()
    )


def test_skyline_has_no_halo(transfer_colors, mock_model):
    mock_model(lambda x: np.where(x[:, 2:] > 0.6, build_color(0.6, 0.3, 0.5), 2 * x - 0.1))
    noise_style = to_uint8_image(np.random.default_rng(0).uniform(0, 255, (64, 64, 3)))
    result = read_pixels(transfer_colors(to_uint8_image(build_skyline()), noise_style))
    assert np.abs(result[58:63, 60:132] - result[44, 60:132]).max() <= 3


def test_steep_map_adds_no_noise_or_banding_to_a_wall(transfer_colors, mock_model):
    mock_model(lambda x: 8 * (x - x.mean((2, 3), keepdims=True)) + 0.5)
    wall = np.linspace(0, 8, 128)[:, None, None] + np.full((128, 192, 3), (130, 110, 100))
    smooth = read_pixels(transfer_colors(to_uint8_image(wall)))[8:-8, 96]
    assert np.ptp(smooth[:, 1]) > 24 and np.abs(np.diff(smooth, axis=0)).max() <= 2
    noisy = to_uint8_image(wall + np.random.default_rng(0).normal(0, 2, wall.shape))
    assert extract_detail(transfer_colors(noisy)).std() < 1.3 * extract_detail(noisy).std()


def test_monochrome_style_desaturates_skin(transfer_colors, mock_model):
    mock_model(lambda x: x.mean(1, keepdims=True).repeat(3, 1))
    assert np.ptp(read_pixels(transfer_colors(load_example("astronaut"))), axis=2).max() <= 3


def test_strength_mask_region_and_blend_apply(transfer_colors):
    full, original = read_pixels(transfer_colors()), read_pixels(CONTENT)
    assert measure_distance(transfer_colors(strength=0), CONTENT) == 0
    assert np.abs(read_pixels(transfer_colors(strength=0.5)) - (full + original) / 2).max() <= 1
    masked = transfer_colors(mask=LEFT_MASK)
    assert (read_pixels(masked) == original)[:, 48:].all() and measure_distance(masked, CONTENT) > 1
    split = read_pixels(transfer_colors(region=[(LEFT_MASK, OTHER_STYLE)]))
    assert np.abs(split - read_pixels(transfer_colors(style=OTHER_STYLE, mask=LEFT_MASK)))[:, :44].max() <= 1
    assert np.abs(split - read_pixels(transfer_colors(mask=ImageOps.invert(LEFT_MASK))))[:, 52:].mean() < 3
    assert (
        measure_distance(transfer_colors(blend=[(OTHER_STYLE, 1)]), transfer_colors(style=OTHER_STYLE)) == 0
    )
    assert measure_distance(transfer_colors(mask=Image.new("L", CONTENT.size)), CONTENT) == 0
    assert np.ptp(read_pixels(transfer_colors(CONTENT.convert("L"), keep_color=True)), axis=2).max() <= 1


def test_alpha_is_kept_and_hidden_colors_are_ignored(transfer_colors):
    first, second = CONTENT.copy(), Image.composite(CONTENT, OTHER_STYLE, LEFT_MASK)
    first.putalpha(LEFT_MASK), second.putalpha(LEFT_MASK)
    result = read_pixels(transfer_colors(first))
    assert (result[..., 3] == read_pixels(LEFT_MASK)).all() and (
        result == read_pixels(transfer_colors(second))
    )[:, :48].all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(1, 1), (2, 301), (131, 3), (601, 530)])
def test_accepts_any_size_and_constant_content(transfer_colors, size):
    assert transfer_colors(load_example("coffee", size)).size == size
    assert (
        np.ptp(read_pixels(transfer_colors(Image.new("RGB", size, "teal"), size=2)), axis=(0, 1)).max() <= 3
    )


def test_runtimes_and_threads_agree(transfer_colors, torch_stylizer):
    assert measure_distance(torch_stylizer.stylize(CONTENT, STYLE, mode="photo"), transfer_colors()) < 1
    single_threaded, multi_threaded = (
        Stylizer(device="cpu", threads=n).stylize(CONTENT, STYLE, mode="photo", size=300) for n in (1, 3)
    )
    assert single_threaded.size == (450, 300) and measure_distance(single_threaded, multi_threaded) < 0.05


@pytest.mark.parametrize(("architecture", "style"), [("cbam", None), ("efdm", STYLE)])
def test_supports_efdm_and_cbam_models(tmp_path, architecture, style):
    result = Stylizer(save_untrained_model(tmp_path, architecture), "cpu").stylize(
        CONTENT, style, mode="photo"
    )
    assert measure_correlation(extract_detail(result), extract_detail(CONTENT)) > 0.6


@pytest.mark.parametrize("flag", ["--refine 3", "--stroke 2", "--seed 1", "--detail 0.01"])
def test_paint_mode_control_is_rejected(cli, flag):
    assert_one_line(
        cli(f"stylize photo.jpg style.jpg --mode photo {flag}", exit_code=None),
        2,
        flag.split()[0][2:],
        "photo",
    )


def test_video_transforms_are_smoothed_and_reset_at_a_cut(stylizer, mock_model):
    calls = mock_model(lambda x: x - x.mean((2, 3), keepdims=True) + 0.5 + 0.1 * (-1) ** len(calls))
    wide = load_example("rocket", (160, 64))
    pan = [wide.crop((n, 0, n + 96, 64)) for n in range(56)]
    frames = list(stylizer.stylize_frames([*pan, *[CONTENT] * 30], STYLE, mode="photo"))
    assert len(frames) == 86 and len(calls) == 4  # Three fits in the pan, and one in the static shot.
    steps = [(read_pixels(frames[n])[:, 1:] - read_pixels(frames[n + 1])[:, :-1]).mean() for n in range(55)]
    assert np.abs(steps).max() < 5  # Consecutive fits differ by 51.
    assert (
        read_pixels(frames[56]).mean() == pytest.approx(0.6 * 255, abs=8)
        and measure_distance(frames[56], frames[-1]) == 0
    )


def test_cli_stylizes_an_animation(cli):
    CONTENT.save("clip.webp", save_all=True, append_images=[OTHER_STYLE], lossless=True)
    cli("stylize clip.webp style.jpg --mode photo -o out.webp")
    assert Image.open("out.webp").n_frames == 2


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_uint16_input_gives_uint16_output(cli, stylizer, suffix):
    values = np.uint16(read_pixels(CONTENT) * 256 + np.random.default_rng(0).integers(0, 256, (64, 96, 3)))
    Path(f"photos/deep.{suffix}").write_bytes(DeepImage(values).encode(f".{suffix}", "an editor"))
    command, output = (
        "stylize photos style.jpg --mode photo --look each --device cpu -o out/",
        f"out/deep__style.{suffix}",
    )
    cli(command)
    assert "3 skipped" in cli(command, "--skip-existing").stderr
    result = load_uint16_image(output)
    assert len(np.unique(result.pixels)) > 5000
    assert (
        measure_distance(
            result.to_8_bits(), stylizer.stylize_deep(DeepImage(values), "style.jpg").to_8_bits()
        )
        < 0.05
    )
    assert (
        measure_distance(
            result.to_8_bits(), stylizer.stylize(DeepImage(values).to_8_bits(), "style.jpg", mode="photo")
        )
        < 1
    )
    cli(command, "--overwrite", "--strength", 0)
    assert np.array_equal(load_uint16_image(output).pixels, values)
    cli(command, "--overwrite", "--size", 32)
    assert load_uint16_image(output).size == (48, 32) and (load_uint16_image(output).pixels % 257).any()


def test_lut_reproduces_the_global_transform(stylizer, mock_model):
    mock_model(lambda x: 0.7 * x + build_color(0.2, 0.1, 0.1))
    lut = stylizer.fit_lut([CONTENT, OTHER_STYLE], STYLE)
    unseen = load_example("astronaut")
    assert (
        measure_distance(lut.apply(unseen), to_uint8_image(0.7 * read_pixels(unseen) + (51, 25.5, 25.5))) < 5
    )
    assert (np.diff(np.einsum("iiic->ic", lut.table), axis=0) > 0).all()
    assert measure_distance(stylizer.fit_lut(CONTENT, STYLE, strength=0).apply(unseen), unseen) < 0.1
    for invalid_controls in {"mask": LEFT_MASK}, {"size": 9}, {"mode": "paint"}:
        with pytest.raises(StylekitError, match="LUT"):
            stylizer.fit_lut(CONTENT, STYLE, **invalid_controls)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_lut_apply_matches_ffmpeg_lut3d(cli, stylizer):
    assert cli("stylize photos style.jpg --mode photo --device cpu -o look.cube").stdout == "look.cube\n"
    to_uint8_image(np.random.default_rng(0).uniform(0, 255, (64, 64, 3))).save("all.png")
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", "all.png", "-vf", "lut3d=look.cube", "out.png"], check=True
    )
    actual = stylizer.fit_lut(sorted(Path("photos").iterdir()), "style.jpg").apply("all.png")
    assert np.abs(read_pixels("out.png") - read_pixels(actual)).max() <= 2
    (random_lut := Lut(np.random.default_rng(1).random((5, 5, 5, 3), np.float32))).save("wild.cube")
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", "all.png", "-vf", "lut3d=wild.cube", "wild.png"], check=True
    )
    assert np.abs(read_pixels("wild.png") - read_pixels(random_lut.apply("all.png"))).max() <= 1


def test_lut_job_supports_reruns_and_reports_errors(cli):
    command = "stylize photos style.jpg --mode photo -o look.cube"
    cli(command)
    assert "1 skipped" in cli(command, "--skip-existing").stderr
    first = Path("look.cube").read_text()
    assert first.splitlines()[1] == "LUT_3D_SIZE 33" and len(first.splitlines()) == 2 + 33**3
    Path("photos/bad.jpg").write_text("not an image")
    assert_one_line(cli(command, "--skip-existing", exit_code=None), 1, "conflicts")
    Path("look.cube").unlink()
    assert_one_line(cli(command, "-q", exit_code=None), 1, "bad.jpg")
    assert Path("look.cube").read_text() == first
    assert_one_line(
        cli("stylize photos/bad.jpg style.jpg --mode photo -o new.cube", exit_code=None), 1, "bad.jpg"
    )
    assert_one_line(cli("stylize photo.jpg style.jpg -o new.cube", exit_code=None), 2, "--mode photo")
    assert_one_line(cli("stylize photo.jpg styles --mode photo -o new.cube", exit_code=None), 2, "one file")
    assert not Path("new.cube").exists()
