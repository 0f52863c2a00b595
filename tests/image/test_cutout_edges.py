"""Inverted masks, and cut-outs of a brown disc on a pure green background."""

from pathlib import Path
from random import Random

import numpy as np
import pytest
from conftest import assert_one_line, load_example, measure_distance, read_pixels
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from stylekit.image.matting import EdgeDecontamination
from stylekit.inference.renderer import StyleRenderer

SIZE = 128, 96
SUBJECT = ImageOps.colorize(load_example("chelsea", SIZE).convert("L"), "#703020", "#d09070")
GRAY_STYLE, STYLE = load_example("night_cafe").convert("L"), load_example("night_cafe")
DISC = Image.new("L", SIZE)
ImageDraw.Draw(DISC).ellipse((32, 16, 96, 80), 255)
ALPHA = DISC.filter(ImageFilter.GaussianBlur(2))
EDGE = (read_pixels(ALPHA) > 10) & (read_pixels(ALPHA) < 245)


def composite_on(color):
    return Image.composite(SUBJECT, Image.new("RGB", SIZE, color), ALPHA)


def add_alpha(image, alpha=ALPHA):
    return Image.merge("RGBA", [*image.split(), alpha])


def measure_green_fringe(image):
    """Return the excess of green over red at the edge. It is <= 0 for the subject and a gray style."""
    values = read_pixels(image)
    return np.quantile((values[..., 1] - values[..., 0])[EDGE], 0.99)


@pytest.mark.parametrize(
    "controls",
    [{}, {"keep_color": True}, {"strength": 0.1}, {"detail": 1, "size": 200}, {"mode": "photo"}],
    ids=str,
)
def test_cutout_output_is_independent_of_original_background(stylizer, controls):
    alpha = ALPHA.point(
        lambda value: 255 if value > 230 else value
    )  # Nearly opaque pixels keep some background.
    images = (Image.composite(SUBJECT, Image.new("RGB", SIZE, color), alpha) for color in ("lime", "black"))
    lime, black = (stylizer.stylize(add_alpha(image, alpha), STYLE, **controls) for image in images)
    assert measure_distance(lime, black) == 0
    assert measure_distance(lime.getchannel("A"), alpha.resize(lime.size, Image.Resampling.LANCZOS)) < 0.1


@pytest.mark.parametrize("masked", [False, True])
def test_cutout_has_no_fringe_at_8_or_16_bits(stylizer, masked):
    content = add_alpha(composite_on("lime"))
    controls = {"keep_color": True, "mask": content if masked else None}
    assert measure_green_fringe(content) > 150
    assert measure_green_fringe(stylizer.stylize(content, GRAY_STYLE, **controls)) < 5
    assert measure_green_fringe(stylizer.stylize_deep(content, GRAY_STYLE, **controls).to_8_bits()) < 5
    assert measure_green_fringe(next(stylizer.stylize_frames([content], GRAY_STYLE, **controls))) < 5
    visible = read_pixels(ALPHA) > 0
    assert np.array_equal(
        read_pixels(stylizer.stylize(content, GRAY_STYLE, strength=0))[visible], read_pixels(content)[visible]
    )


@pytest.mark.parametrize("mode", ["paint", "photo"])
@pytest.mark.parametrize("hidden", ["lime", "black"])
def test_stylized_background_has_no_fringe_and_preserves_subject(stylizer, mode, hidden):
    image, mask = composite_on("lime"), add_alpha(composite_on(hidden))
    result = stylizer.stylize(image, GRAY_STYLE, mask=mask, invert_mask=True, mode=mode)
    solid = read_pixels(ALPHA) == 255
    assert measure_green_fringe(result) < 15 and np.array_equal(
        read_pixels(result)[solid], read_pixels(image)[solid]
    )


@pytest.mark.parametrize("mode", ["paint", "photo"])
def test_region_input_excludes_original_background(stylizer, mode):
    warm = ImageOps.colorize(GRAY_STYLE, "#703020", "#d09070")
    result = stylizer.stylize(
        composite_on("lime"), GRAY_STYLE, region=[(add_alpha(composite_on("lime")), warm)], mode=mode
    )
    assert measure_green_fringe(result) < 15


@pytest.mark.parametrize("mode", ["paint", "photo"])
def test_background_input_excludes_subject(stylizer, mode, monkeypatch):
    recorded_regions, run_model = [], StyleRenderer.run_model
    monkeypatch.setattr(
        StyleRenderer,
        "run_model",
        lambda renderer, regions: recorded_regions.extend(regions) or run_model(renderer, regions),
    )

    def stylize_background(subject):
        image = Image.composite(Image.new("RGB", SIZE, subject), SUBJECT, ALPHA)
        return read_pixels(stylizer.stylize(image, STYLE, mask=add_alpha(image), invert_mask=True, mode=mode))

    difference = (stylize_background((150, 150, 150)) - stylize_background((110, 110, 110))).mean(2)
    assert np.abs(recorded_regions[0].content.pixels - recorded_regions[1].content.pixels).max() < 4 / 255
    if mode == "photo":  # Photo mode has no strokes, which a rounding error could displace.
        assert np.abs(difference - 40 * read_pixels(ALPHA) / 255)[EDGE].mean() < 3


def test_decontamination_preserves_translucency_and_drop_shadows():
    glass = ImageChops.lighter(DISC, Image.new("L", SIZE, 120))
    shadow = ImageChops.offset(DISC, 4, 4).filter(ImageFilter.GaussianBlur(4)).point(lambda value: value // 2)
    for color, alpha in {"blue": glass, "black": ImageChops.lighter(DISC, shadow)}.items():
        image = add_alpha(Image.composite(SUBJECT, Image.new("RGB", SIZE, color), DISC), alpha)
        change = np.abs(
            read_pixels(EdgeDecontamination.from_image(image, alpha).apply(image)) - read_pixels(image)
        )
        assert (change * read_pixels(alpha)[..., None] / 255).max() < 6


def test_decontamination_preserves_adjacent_translucent_area():
    (alpha := DISC.copy()).paste(120, (97, 30, 110, 66))
    image = add_alpha(Image.composite(SUBJECT, Image.new("RGB", SIZE, "blue"), DISC), alpha)
    assert EdgeDecontamination.from_image(image, alpha).apply(image).getpixel((102, 48)) == (
        0,
        0,
        255,
        120,
    )


@pytest.mark.parametrize("seed", range(8))
def test_decontamination_handles_any_edge_width_and_image_size(seed):
    rng = Random(seed)
    size = (width := rng.randint(200, 1200)), width * 3 // 4
    alpha = DISC.resize(size, Image.Resampling.NEAREST)
    alpha = alpha.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, width / 150)))
    image = add_alpha(Image.composite(SUBJECT.resize(size), Image.new("RGB", size, "lime"), alpha), alpha)
    values = read_pixels(EdgeDecontamination.from_image(image, alpha).apply(image))
    assert ((values[..., 1] - values[..., 0]) * values[..., 3] / 255).max() < 8


def test_edge_outside_mask_is_unchanged(stylizer):
    (left := Image.new("L", SIZE)).paste(255, (0, 0, 64, 96))
    content = add_alpha(composite_on("lime"))
    outside = (read_pixels(left) == 0) & (read_pixels(ALPHA) > 0)
    assert np.array_equal(
        read_pixels(stylizer.stylize(content, STYLE, mask=left))[outside], read_pixels(content)[outside]
    )


def test_invert_mask_matches_negated_mask_in_cli_yaml_and_api(cli, stylizer):
    DISC.save("mask.png")
    Path("job.yaml").write_text("stylize: {mask: mask.png, invert_mask: true}")
    SUBJECT.save("photo.png")
    cli("stylize photo.png style.jpg --device cpu --mask mask.png --invert-mask -o a.png")
    cli("stylize photo.png style.jpg --device cpu --config job.yaml -o b.png")
    expected = stylizer.stylize(SUBJECT, "style.jpg", mask=ImageOps.invert(DISC))
    assert measure_distance("a.png", expected) == measure_distance("b.png", expected) == 0
    assert stylizer.stylize(SUBJECT, "style.jpg", mask=DISC, invert_mask=True) == expected
    assert_one_line(cli("stylize photo.png style.jpg --invert-mask", exit_code=2), 2, "needs a mask")


HIDDEN_COLOR_CALLS = {
    "paint": lambda s, image: s.stylize(image, STYLE, detail=1, size=200, keep_color=True),
    "photo": lambda s, image: s.stylize(image, STYLE, mode="photo"),
    "mask": lambda s, image: s.stylize(image, STYLE, mask=image),
    "inverted mask": lambda s, image: s.stylize(image, STYLE, mask=image, invert_mask=True, mode="photo"),
    "strength 0": lambda s, image: s.stylize(image, STYLE, strength=0),
    "16 bits": lambda s, image: s.stylize_deep(image, STYLE, mask=DISC).pixels,
    "frames": lambda s, image: next(s.stylize_frames([image], STYLE, strength=0.1, mask=DISC)),
    "LUT": lambda s, image: s.fit_lut(image, STYLE).apply(image),
}


@pytest.mark.parametrize("opacity", [255, 240])
@pytest.mark.parametrize("call", HIDDEN_COLOR_CALLS)
def test_output_is_independent_of_colors_under_alpha_0(stylizer, call, opacity):
    alpha = DISC.point([0] + [opacity] * 255)
    first, second = (
        HIDDEN_COLOR_CALLS[call](
            stylizer, add_alpha(Image.composite(SUBJECT, load_example(name, SIZE), DISC), alpha)
        )
        for name in ("rocket", "astronaut")
    )
    assert measure_distance(first, second) == 0
