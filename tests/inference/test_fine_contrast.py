import numpy as np
import pytest
from conftest import load_example, measure_distance, read_pixels
from PIL import Image

from stylekit.inference.fine_contrast import match_fine_contrasts, measure_fine_contrasts

IMAGE = load_example("church_at_auvers", (201, 263))


@pytest.mark.parametrize("factor", [0.85, 1.2])
def test_contrast_moves_to_the_target_and_the_mean_color_stays(factor):
    targets = factor * measure_fine_contrasts(IMAGE, None)
    matched = match_fine_contrasts(IMAGE, None, targets, 1)
    assert measure_fine_contrasts(matched, None) == pytest.approx(targets, rel=0.07)
    assert read_pixels(matched).mean((0, 1)) == pytest.approx(read_pixels(IMAGE).mean((0, 1)), abs=0.3)


def test_the_gain_is_limited_and_scaled_by_the_opacity():
    contrasts = measure_fine_contrasts(IMAGE, None)
    assert measure_distance(match_fine_contrasts(IMAGE, None, 9 * contrasts, 0), IMAGE) == 0
    actual = measure_fine_contrasts(match_fine_contrasts(IMAGE, None, 9 * contrasts, 1), None)
    assert (1.2 * contrasts < actual).all() and (actual < 1.5 * contrasts).all()


def test_areas_of_zero_weight_are_not_measured():
    (padded := Image.new("RGB", (2 * IMAGE.width, IMAGE.height))).paste(IMAGE)
    weight = np.zeros((1, 1, 64, 64), np.float32)
    weight[..., :31] = 1
    expected = measure_fine_contrasts(IMAGE, None)
    assert measure_fine_contrasts(padded, weight) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_a_flat_image_of_any_size_stays_flat(seed):
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", rng.integers(1, 12, 2).tolist(), tuple(rng.integers(0, 256, 3).tolist()))
    assert match_fine_contrasts(image, None, np.float32([20, 20]), 1) == image
