"""`Stylizer`: the effect of each control, thread safety and argument validation."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from random import Random

import cv2
import numpy as np
import pytest
from conftest import (
    extract_detail,
    load_example,
    measure_correlation,
    measure_distance,
    read_pixels,
    save_untrained_model,
)
from PIL import Image, ImageDraw

from stylekit import StylekitError, Stylizer
from stylekit.inference.preprocessing import get_working_size
from stylekit.ops.matching import MATCHERS

CONTENT, STYLE, OTHER_STYLE = (
    load_example("chelsea", (192, 128)),
    load_example("night_cafe"),
    load_example("church_at_auvers"),
)
LEFT_MASK = Image.new("L", CONTENT.size)
LEFT_MASK.paste(255, (0, 0, 96, 128))


@pytest.fixture(scope="module", params=["painter", "universal", "efdm", "cbam"])
def untrained(request, tmp_path_factory):
    return Stylizer(save_untrained_model(tmp_path_factory.mktemp("model"), request.param), precision="fp32")


def test_output_has_the_style_colors_and_the_content_structure(stylizer):
    result = read_pixels(stylizer.stylize(CONTENT, OTHER_STYLE))
    assert result.mean((0, 1)) == pytest.approx(read_pixels(OTHER_STYLE).mean((0, 1)), abs=12)
    assert np.corrcoef(result.mean(2).ravel(), read_pixels(CONTENT).mean(2).ravel())[0, 1] > 0.5


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (31, 33), (1, 700), (3000, 9)])
def test_every_architecture_accepts_any_shape(untrained, size):
    style = STYLE.resize(size[::-1]) if untrained.takes_style else None
    assert untrained.stylize(CONTENT.resize(size), style).size == size


def test_every_architecture_keeps_pixels_outside_the_mask(untrained):
    result = untrained.stylize(
        CONTENT, STYLE if untrained.takes_style else None, mask=LEFT_MASK, strength=0.6
    )
    assert np.array_equal(read_pixels(result)[:, 96:], read_pixels(CONTENT)[:, 96:])
    assert measure_distance(result, CONTENT) > 2


@pytest.mark.parametrize("seed", range(12))
def test_controls_combine_at_any_size(stylizer, seed, set_working_side):
    set_working_side(48)
    rng = Random(seed)
    content = CONTENT.resize((rng.randint(1, 150), rng.randint(1, 150)))
    content.putalpha(Image.radial_gradient("L").resize(content.size).point(lambda value: min(value, 254)))
    mask = LEFT_MASK.resize(content.size)
    controls = {
        "strength": rng.random(),
        "stroke": rng.uniform(0.25, 4),
        "detail": rng.random(),
        "seed": rng.getrandbits(63),
        "keep_color": True,
        "matcher": rng.choice(list(MATCHERS)),
        "blend": [(OTHER_STYLE, rng.random())],
        "mask": mask,
        "region": [(mask.rotate(180), OTHER_STYLE)],
    }
    selected_controls = dict(rng.sample(sorted(controls.items()), 5))
    result = stylizer.stylize(content, STYLE, **selected_controls)
    assert measure_distance(result.getchannel("A"), content.getchannel("A")) == 0
    assert result == stylizer.stylize(content, STYLE, **selected_controls)


def test_distance_from_content_increases_with_strength(stylizer):
    distances = [
        measure_distance(stylizer.stylize(CONTENT, STYLE, strength=s), CONTENT)
        for s in (0, 0.02, 0.3, 0.6, 1)
    ]
    assert distances[0] == 0 and distances[1] < 1.5
    assert all(a < b for a, b in pairwise(distances))


def test_size_sets_the_short_side(stylizer):
    assert stylizer.stylize(CONTENT, STYLE, size=50).size == (75, 50)


def test_keep_color_keeps_the_hues(stylizer):
    result = stylizer.stylize(CONTENT, OTHER_STYLE, keep_color=True)
    actual, expected = ((read_pixels(x.convert("YCbCr"))[..., 1:] - 128) @ [1, 1j] for x in (result, CONTENT))
    assert (
        np.average(np.abs(np.angle(actual * expected.conj(), deg=True)), weights=np.abs(actual * expected))
        < 2
    )
    assert measure_distance(result.convert("L"), CONTENT.convert("L")) > 8


@pytest.mark.parametrize("skin", [(70, 45, 35), (110, 75, 55)])
def test_keep_color_keeps_dark_skin_saturated_under_a_lighter_style(stylizer, skin):
    content = Image.new("RGB", (96, 64), skin)
    result = stylizer.stylize(content, Image.new("RGB", (96, 64), (150, 150, 150)), keep_color=True)
    (_, saturation, value), (_, source_saturation, source_value) = (
        read_pixels(x.convert("HSV")).mean((0, 1)) for x in (result, content)
    )
    assert value > 1.25 * source_value and saturation > 0.85 * source_saturation


def test_blend_interpolates_between_styles(stylizer):
    first, second = (stylizer.stylize(CONTENT, style) for style in (STYLE, OTHER_STYLE))
    zero_blend, half_blend, full_blend = (
        stylizer.stylize(CONTENT, STYLE, blend=[(OTHER_STYLE, weight)]) for weight in (0, 0.5, 1)
    )
    assert measure_distance(zero_blend, first) < 0.1 and measure_distance(full_blend, second) < 0.1
    assert max(
        measure_distance(half_blend, first), measure_distance(half_blend, second)
    ) < 0.8 * measure_distance(first, second)


def test_each_region_is_matched_on_its_own_pixels(stylizer):
    content = Image.composite(CONTENT.point(lambda value: value // 4), CONTENT, LEFT_MASK)
    result = read_pixels(stylizer.stylize(content, STYLE, region=[(LEFT_MASK, OTHER_STYLE)]))
    assert result[:, :90].mean((0, 1)) == pytest.approx(read_pixels(OTHER_STYLE).mean((0, 1)), abs=20)
    assert result[:, 102:].mean((0, 1)) == pytest.approx(read_pixels(STYLE).mean((0, 1)), abs=20)


def test_mask_may_have_empty_rows_and_columns(stylizer):
    rng = Random(0)
    for _ in range(8):
        mask, left, top = Image.new("L", (48, 32)), rng.randrange(40), rng.randrange(24)
        mask.paste(255, box := (left, top, left + 8, top + 8))
        content = CONTENT.resize(mask.size)
        assert measure_distance(stylizer.stylize(content, STYLE, mask=mask).crop(box), content.crop(box)) > 2


def test_colors_under_zero_alpha_are_ignored(stylizer):
    def hide_color(color, image):
        image = Image.composite(
            image.resize(LEFT_MASK.size), Image.new("RGB", LEFT_MASK.size, color), LEFT_MASK
        )
        image.putalpha(LEFT_MASK)
        return image

    green, black = (stylizer.stylize(hide_color(c, CONTENT), hide_color(c, STYLE)) for c in ("lime", "black"))
    assert np.array_equal(read_pixels(green)[:, :96], read_pixels(black)[:, :96])


def test_line_art_with_alpha_is_composited_on_white(stylizer):
    line_art = Image.new("RGBA", (96, 96))
    ImageDraw.Draw(line_art).ellipse((10, 10, 80, 80), outline="black", width=3)
    assert read_pixels(stylizer.stylize(CONTENT, line_art)).mean() > 180


def test_constant_content_stays_uniform_up_to_its_border(stylizer):
    result = stylizer.stylize(Image.new("RGB", (192, 144), "white"), STYLE)
    assert read_pixels(result.reduce(24)).std((0, 1)).max() < 3
    assert read_pixels(result).std((0, 1)).max() < 12


def test_working_resolution_is_independent_of_size_and_bounded(stylizer):
    def get_size(size, stroke):
        return get_working_size(size, size, stroke, stylizer.runtime.manifest.spec)

    assert get_size((1600, 1200), 1) == get_size((8000, 6000), 1)
    assert np.prod(get_size((100_000, 2500), 0.25)) < 6.1e6


def test_detail_restores_fine_content_detail(stylizer):
    content = load_example("chelsea", (384, 256))
    results = (
        stylizer.stylize(content, OTHER_STYLE, detail=detail, stroke=2) for detail in (0, 0.5, 0.75, 1)
    )
    correlations = [
        measure_correlation(extract_detail(result), extract_detail(content)) for result in results
    ]
    assert all(a + 0.03 < b for a, b in pairwise(correlations)) and correlations[-1] > correlations[0] + 0.3


def test_seed_changes_strokes_but_not_colors(stylizer):
    first, again, other = (stylizer.stylize(CONTENT, OTHER_STYLE, seed=seed) for seed in (7, 7, 8))
    assert first.tobytes() == again.tobytes()
    assert measure_correlation(extract_detail(first), extract_detail(other)) < 0.9
    assert measure_distance(first.reduce(16), other.reduce(16)) < 5
    assert measure_distance(*(np.sort(read_pixels(x).reshape(-1, 3), 0) for x in (first, other))) < 2


def test_small_size_previews_the_full_output(stylizer):
    content = load_example("coffee", (600, 400))
    preview, full, other = (
        stylizer.stylize(content, OTHER_STYLE, **c) for c in ({"size": 100}, {}, {"seed": 1})
    )
    same, different = (
        measure_distance(preview, x.resize(preview.size, Image.Resampling.LANCZOS)) for x in (full, other)
    )
    assert same < 1 and same < 0.3 * different


def test_text_on_the_style_is_not_copied(stylizer):
    """Measured as the highest correlation of any three letters with the output. From 0.6 they are legible."""
    plain, signed = (load_example("church_at_auvers", (512, 640)) for _ in range(2))
    ImageDraw.Draw(signed).text((362, 570), "Rk&Qz7 Wg", (20, 15, 10), font_size=20, stroke_width=0.4)
    letters = (extract_detail(signed) - extract_detail(plain)).astype(np.float32)

    def measure_similarity(image):
        detail = extract_detail(image).astype(np.float32)
        detail += np.random.default_rng(0).normal(0, 5, detail.shape)  # Masks text too faint to read.
        templates = [letters[572:594, left : left + 32] for left in range(362, 434, 8)]
        return max(
            cv2.matchTemplate(detail, variant.copy(), cv2.TM_CCOEFF_NORMED).max()
            for template in templates
            for variant in (template, template[:, ::-1])
        )

    assert measure_similarity(signed) > 0.7
    assert measure_similarity(stylizer.stylize(load_example("astronaut", (512, 512)), signed)) < 0.55


def test_stylizer_is_thread_safe(stylizer, torch_stylizer):
    for shared in (stylizer, torch_stylizer):
        style = shared.encode(STYLE)

        def stylize_item(index, shared=shared, style=style):
            content = CONTENT.resize((40 + 9 * index, 48))
            return shared.stylize(
                content, OTHER_STYLE if index % 3 == 0 else style, seed=index, stroke=1 + index % 2
            )

        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(stylize_item, range(8)))
        assert results == list(map(stylize_item, range(8)))


def test_style_encoded_with_other_weights_is_rejected(stylizer, tmp_path):
    style = stylizer.encode(STYLE)
    assert stylizer.stylize(CONTENT, style) == stylizer.stylize(CONTENT, STYLE)
    with pytest.raises(StylekitError, match="another Stylizer, which has other weights"):
        Stylizer(save_untrained_model(tmp_path, "painter"), "cpu").stylize(CONTENT, style)


def test_controls_accept_numpy_scalars(stylizer):
    numpy_controls = {
        "strength": np.float32(0.5),
        "detail": np.array(0.25),
        "seed": np.int64(3),
        "size": np.uint8(40),
    }
    plain = {name: value.item() for name, value in numpy_controls.items()}
    assert stylizer.stylize(CONTENT, STYLE, **numpy_controls) == stylizer.stylize(CONTENT, STYLE, **plain)


@pytest.mark.parametrize(
    ("controls", "message"),
    [
        ({"strength": 1.5}, "strength"),
        ({"strength": float("nan")}, "strength"),
        ({"strength": "x"}, "strength"),
        ({"strength": None}, "strength"),
        ({"size": 0}, "size"),
        ({"size": float("nan")}, "size"),
        ({"size": float("inf")}, "size"),
        ({"size": 32.5}, "size"),
        ({"size": (64, 64)}, "size"),
        ({"stroke": np.ones(2)}, "stroke"),
        ({"detail": -0.1}, "detail"),
        ({"detail": float("nan")}, "detail"),
        ({"seed": -1}, "seed"),
        ({"seed": 10**23}, "seed"),
        ({"refine": "many"}, "refine"),
        ({"keep_color": "perhaps"}, "keep_color"),
        ({"matcher": np.ones(2)}, "matcher"),
        ({"blend": OTHER_STYLE}, "blend"),
        ({"blend": [OTHER_STYLE]}, "blend"),
        ({"blend": [(OTHER_STYLE, "x")]}, "blend"),
        ({"region": [LEFT_MASK]}, "region"),
        ({"mask": 3}, "int"),
        ({"matcher": "wct"}, "matcher"),
        ({"blend": [(OTHER_STYLE, 0.7), (OTHER_STYLE, 0.7)]}, "add up"),
        ({"mask": Image.new("L", (100, 200))}, "not the shape"),
    ],
)
def test_invalid_control_is_named(stylizer, controls, message):
    with pytest.raises(StylekitError, match=message):
        stylizer.stylize(CONTENT, STYLE, **controls)


@pytest.mark.parametrize(
    "setting", [{"threads": 0}, {"threads": "x"}, {"device": "gpu"}, {"precision": "int8"}], ids=str
)
def test_invalid_setting_is_named(setting):
    with pytest.raises(StylekitError, match=next(iter(setting))):
        Stylizer(**setting)
