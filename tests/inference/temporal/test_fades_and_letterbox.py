"""Fades and black bars, with a stub that normalizes brightness as models do, and with the real model."""

import numpy as np
import pytest
from conftest import load_example, measure_distance, read_pixels
from PIL import Image, ImageDraw, ImageOps

from stylekit.inference.temporal import fades
from stylekit.inference.temporal.fades import preserve_fades
from stylekit.inference.temporal.letterbox import preserve_bars

SCENES = {name: load_example(name, (360, 200)) for name in ("coffee", "rocket", "chelsea")}
STYLE = load_example("church_at_auvers", (100, 125))


def normalize_brightness(frames):
    for frame in frames:
        values = read_pixels(frame)
        yield Image.fromarray(
            np.uint8((140 + 30 * (values - values.mean()) / (values.std() + 1)).clip(0, 255))
        )


def crop_view(name="coffee", left=0):
    return SCENES[name].crop((left, 40, left + 192, 148))


def apply_gain(frame, gain, color=0):
    return Image.fromarray(np.uint8((color + gain * (read_pixels(frame) - color)).round()))


def get_means(frames):
    return np.array([read_pixels(frame).mean() for frame in frames])


def make_ramp(length):
    return [*np.linspace(0, 1, length), *[1] * 8, *np.linspace(1, 0, length), 0]


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize("color", [0, 255])
@pytest.mark.parametrize(("length", "speed"), [(4, 0), (24, 0), (24, 2), (72, 1)])
def test_fade_in_and_out_keep_their_gain(name, color, length, speed):
    gains = np.array(make_ramp(length))
    frames = [apply_gain(crop_view(name, speed * n), gain, color) for n, gain in enumerate(gains)]
    means = get_means(preserve_fades(frames, normalize_brightness))
    assert means == pytest.approx(color + gains * (140 - color), abs=25 if speed else 4)
    assert means[[0, -2, -1]] == pytest.approx([color] * 3)


def test_dip_to_black_between_two_scenes_with_repeated_frames():
    gains = np.repeat([1, *np.linspace(1, 0, 8), *np.linspace(0, 1, 8), 1], 2)
    frames = [apply_gain(crop_view("coffee" if n < 18 else "rocket"), gain) for n, gain in enumerate(gains)]
    assert get_means(preserve_fades(frames, normalize_brightness)) == pytest.approx(140 * gains, abs=4)


def test_partial_fades_are_kept():
    gains = np.array([*np.linspace(0.3, 1, 10), *np.linspace(1, 0.4, 10), *[0.4] * 30])
    frames = [apply_gain(crop_view(), gain) for gain in gains]
    assert get_means(preserve_fades(frames, normalize_brightness)) == pytest.approx(140 * gains, abs=4)


def test_fade_in_longer_than_the_buffer_reaches_full_brightness(monkeypatch):
    monkeypatch.setattr(fades, "_MAX_BUFFER_FRAMES", 10)
    gains = np.array([*np.linspace(0, 1, 60), *[1] * 20])
    frames = [apply_gain(crop_view("chelsea"), gain) for gain in gains]
    means = get_means(preserve_fades(frames, normalize_brightness))
    assert np.diff(means).min() > -1 and np.diff(means).max() < 8
    assert means[15] < 45 and means[-1] == pytest.approx(140, abs=2)


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize("exposure", [1, 0.25])
def test_pans_cuts_and_dark_scenes_are_not_fades(name, exposure):
    offsets = [*range(0, 168, 4), *range(168, 0, -4)]
    frames = [crop_view(), *(apply_gain(crop_view(name, left), exposure) for left in offsets)]
    frames[0] = ImageOps.flip(frames[0])
    means = get_means(preserve_fades(frames, normalize_brightness))
    # The pan over the rocket's sky raises every quantile by 15 values, as a fade to white does.
    tolerance = 0.05 if (name, exposure) == ("rocket", 1) else 0
    assert means == pytest.approx(get_means(normalize_brightness(frames)), rel=tolerance)


@pytest.mark.parametrize("border", [0, (0, 30)])
def test_cut_to_a_darker_shot_is_not_a_fade(border):
    frames = [
        ImageOps.expand(frame, border) for frame in (crop_view(), apply_gain(crop_view("chelsea"), 0.4))
    ]
    frames = [frames[0]] * 3 + [frames[1]] * 3
    assert get_means(preserve_fades(frames, normalize_brightness)) == pytest.approx([140] * 6, abs=1)


def stylize_with_bars(frames, crop=True):
    return preserve_fades(frames, lambda normalized: preserve_bars(normalized, normalize_brightness, crop))


@pytest.mark.parametrize("border", [(0, 20), (150, 0), (16, 12), (0, 10, 0, 30)])
def test_bars_stay_black_and_do_not_affect_the_image(border):
    frames = [crop_view("chelsea", 3 * n) for n in range(4)]
    results = stylize_with_bars([ImageOps.expand(frame, border) for frame in frames])
    for result, expected in zip(results, normalize_brightness(frames), strict=True):
        assert measure_distance(result, ImageOps.expand(expected, border)) == 0


def test_bars_persist_through_captions_and_dark_scenes_until_the_image_fills_them():
    frames = [ImageOps.expand(crop_view("chelsea"), (0, 24)) for _ in range(3)]
    ImageDraw.Draw(frames[0]).text((60, 137), "A caption")
    frames[1].paste(0, (0, 0, 192, 70))
    frames[2] = crop_view("chelsea").resize(frames[0].size)
    results = list(preserve_bars(frames, normalize_brightness, crop=True))
    for result, frame in zip(results[:2], frames, strict=False):
        assert measure_distance(read_pixels(result)[:24], read_pixels(frame)[:24]) == 0
        assert measure_distance(read_pixels(result)[-24:], read_pixels(frame)[-24:]) == 0
    assert results[2] == next(normalize_brightness(frames[2:]))


def test_night_sky_is_not_a_bar():
    frame = crop_view("chelsea")
    frame.paste(0, (0, 0, 192, 30))
    assert list(stylize_with_bars([frame])) == list(normalize_brightness([frame]))


@pytest.mark.parametrize("color", [0, 255])
def test_bars_stay_black_during_a_fade(color):
    gains = np.array(make_ramp(12))
    frames = [ImageOps.expand(apply_gain(crop_view("chelsea"), gain, color), (0, 20)) for gain in gains]
    results = [read_pixels(result) for result in stylize_with_bars(frames)]
    assert max(result[:20].max() for result in results) == 0
    assert [result[20:-20].mean() for result in results] == pytest.approx(
        color + gains * (140 - color), abs=5
    )


@pytest.mark.parametrize("mode", ["paint", "photo"])
def test_model_keeps_a_fade_and_bars(stylizer, mode):
    gains = np.array(make_ramp(6))
    frames = [ImageOps.expand(apply_gain(crop_view("chelsea"), gain), (0, 16)) for gain in gains]
    results = list(stylizer.stylize_frames(frames, STYLE, mode=mode))
    means = get_means(results)
    assert means == pytest.approx(gains * means[9], abs=6)
    assert max(read_pixels(result)[:16].max() for result in results) == 0
    assert measure_distance(results[9], frames[9]) > 5


@pytest.mark.parametrize("mode", ["paint", "photo"])
def test_mask_stays_aligned_with_a_letterboxed_frame(stylizer, mode):
    frame = ImageOps.expand(crop_view("chelsea"), (0, 24))
    mask = Image.new("L", frame.size)
    mask.paste(255, (0, 0, 192, 60))
    [result] = stylizer.stylize_frames([frame], STYLE, mode=mode, mask=mask)
    change = np.abs(read_pixels(result) - read_pixels(frame))
    assert change[:24].max() == change[60:].max() == 0 and change[24:56].mean() > 5
