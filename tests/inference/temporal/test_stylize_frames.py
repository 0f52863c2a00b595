"""`stylize_frames` end to end, with the bundled model."""

from itertools import pairwise

import numpy as np
import pytest
from conftest import load_example, measure_distance, read_pixels
from PIL import Image

from stylekit import Stylizer

SCENE, STYLE = load_example("coffee", (300, 200)), load_example("church_at_auvers", (200, 250))


def crop_view(left, top=20):
    return SCENE.crop((left, top, left + 192, top + 128))


def add_noise(image, seed):
    noise = np.random.default_rng(seed).normal(0, 3, read_pixels(image).shape)
    return Image.fromarray((read_pixels(image) + noise).round().clip(0, 255).astype(np.uint8))


def measure_flicker(frames, shift=0):
    """The mean difference between consecutive frames, compensated for a pan of `shift` pixels."""
    return np.mean(
        [
            measure_distance(read_pixels(a)[:, shift:], read_pixels(b)[:, : b.width - shift])
            for a, b in pairwise(frames)
        ]
    )


def test_static_scene_does_not_flicker(stylizer):
    frames = [add_noise(crop_view(0), seed) for seed in range(14)]
    assert measure_flicker(list(stylizer.stylize_frames(frames, STYLE))) < 0.5 * measure_flicker(frames)


def test_texture_follows_a_pan(stylizer):
    frames = [add_noise(crop_view(3 * n), n) for n in range(14)]
    independent = [stylizer.stylize(frame, STYLE) for frame in frames]
    assert measure_flicker(list(stylizer.stylize_frames(frames, STYLE)), 3) < 0.5 * measure_flicker(
        independent, 3
    )


def test_cut_resets_the_state(stylizer):
    other = load_example("rocket", (192, 128))
    last_frames = [
        list(stylizer.stylize_frames([crop_view(n), crop_view(n + 1), other], STYLE))[-1] for n in (0, 90)
    ]
    assert measure_distance(*last_frames) == 0
    still = stylizer.stylize(other, STYLE)
    assert measure_distance(last_frames[0], still) == 0
    *_, last = stylizer.stylize_frames([*map(crop_view, range(9)), other], STYLE)  # After a full chunk.
    assert measure_distance(last, still) == 0


def test_thread_count_does_not_change_the_result():
    frames = [crop_view(5 * n).reduce(2) for n in range(20)]
    single_threaded, multi_threaded = (
        list(Stylizer(device="cpu", threads=n).stylize_frames(frames, STYLE)) for n in (1, 4)
    )
    assert single_threaded == multi_threaded


def test_caller_may_reuse_one_image(stylizer):
    def reuse_image(image):
        for left in (0, 50, 100):
            image.paste(crop_view(left))
            yield image

    results = stylizer.stylize_frames(reuse_image(crop_view(0)), STYLE, strength=0)
    assert [
        measure_distance(result, crop_view(left)) for result, left in zip(results, (0, 50, 100), strict=True)
    ] == [0] * 3


def test_moving_object_leaves_no_ghosting(stylizer):
    frames = [crop_view(0) for _ in range(3)]
    frames[0].paste("white", (10, 90, 40, 120))
    frames[1].paste("white", (10, 90, 40, 120))
    frames[2].paste("white", (150, 10, 180, 40))
    _, before, after = (read_pixels(x)[95:115, 15:35].mean() for x in stylizer.stylize_frames(frames, STYLE))
    independent = read_pixels(stylizer.stylize(frames[2], STYLE))[95:115, 15:35].mean()
    assert abs(after - independent) < 0.15 * abs(before - independent)


@pytest.mark.parametrize("size", [(1, 1), (5, 70), (33, 31)])
def test_frames_of_any_size_accept_every_control(stylizer, size):
    frames = [crop_view(4 * n).resize(size) for n in range(8)] + [
        crop_view(0).resize((2 * size[0], 2 * size[1]))
    ]
    mask = Image.linear_gradient("L").resize(size)
    controls = {"mask": mask, "region": [(mask.rotate(180), SCENE)], "blend": [(SCENE, 0.3)], "stroke": 0.7}
    results = stylizer.stylize_frames(
        frames, STYLE, keep_color=True, strength=0.8, detail=0.7, seed=2, **controls
    )
    assert [result.size for result in results] == [frame.size for frame in frames]
