"""`stabilize_frames`, with a stub in place of the model."""

import threading
import tracemalloc
import zlib
from itertools import count, islice, pairwise
from random import Random

import cv2
import numpy as np
import pytest
from conftest import load_example, measure_distance, read_pixels
from PIL import Image

from stylekit.inference.temporal import stabilization as stabilization
from stylekit.inference.temporal.optical_flow import downscale_frame, estimate_motion
from stylekit.inference.temporal.stabilization import stabilize_frames

SIZE = WIDTH, HEIGHT = 192, 128
SCENE = load_example("coffee", (450, 300))


def stylize_stub(frame):
    """Like a model's, its texture is fixed to the pixel grid, and changes entirely with any input change."""
    rng = np.random.default_rng(zlib.crc32(frame.tobytes()))
    texture = cv2.GaussianBlur(rng.normal(0, 50, frame.size[::-1]), (5, 5), 1)
    return to_image(get_base_color(frame) + texture[..., None])


def get_base_color(frame):
    return 50 + 0.6 * read_pixels(frame.convert("RGB"))


def to_image(values):
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


def crop_view(left=0, top=60, scale_factor=1, scene=SCENE):
    return scene.resize(
        SIZE, Image.Resampling.LANCZOS, (left, top, left + WIDTH / scale_factor, top + HEIGHT / scale_factor)
    )


def add_noise(frames, noise=3):
    rng = np.random.default_rng(0)
    return [to_image(read_pixels(frame) + rng.normal(0, noise, (HEIGHT, WIDTH, 3))) for frame in frames]


def measure_flicker(frames, step=0):
    """The mean difference between consecutive frames, compensated for a pan of `step` pixels."""
    matrix, flags = np.array([[1, 0, -step], [0, 1, 0]], float), cv2.INTER_LANCZOS4
    pairs = (
        (cv2.warpAffine(read_pixels(a), matrix, SIZE, flags=flags), read_pixels(b))
        for a, b in pairwise(frames)
    )
    return np.mean([abs(a - b)[:, 12:-12].mean() for a, b in pairs])


def get_texture(result, frame):
    return (read_pixels(result) - get_base_color(frame)).mean(2)


def get_max_color_error(result, frame):
    """The largest color error of any 7x7 patch. The texture alone reaches about 25."""
    return abs(cv2.blur(get_texture(result, frame), (7, 7))).max()


def count_keyframes(frames):
    stylized = []
    list(stabilize_frames(frames, lambda frame: stylized.append(frame) or stylize_stub(frame)))
    return len(stylized)


def draw_square(frame, left, top, side=24, color="white"):
    frame.paste(color, (left, top, left + side, top + side))
    return frame


@pytest.mark.parametrize("seed", range(5))
def test_estimate_motion_recovers_a_translation(seed):
    x, y = (Random(2 * seed + axis).uniform(-12, 12) for axis in (0, 1))
    motion = estimate_motion(downscale_frame(crop_view(40 + x, 60 + y)), downscale_frame(crop_view(40)))
    assert 2 * np.median(motion.flow, (0, 1)) == pytest.approx([x, y], abs=0.2)


@pytest.mark.parametrize("noise", [3, 8])
def test_static_scene_does_not_flicker(noise):
    frames = add_noise([crop_view()] * 20, noise)
    assert measure_flicker(stabilize_frames(frames, stylize_stub)) < 0.25 * measure_flicker(frames)


def test_repeated_frame_equals_the_stylized_still():
    assert {result.tobytes() for result in stabilize_frames([crop_view()] * 20, stylize_stub)} == {
        stylize_stub(crop_view()).tobytes()
    }


@pytest.mark.parametrize("step", [3, 1.37, 0.3, -2])
def test_texture_follows_a_pan_with_few_keyframes(step):
    frames = add_noise(crop_view(60 + step * n) for n in range(25))
    assert measure_flicker(stabilize_frames(frames, stylize_stub), step) < 0.25 * measure_flicker(
        map(stylize_stub, frames), step
    )
    assert count_keyframes(frames) <= 5


@pytest.mark.parametrize("step", [3, 1.37])
def test_border_revealed_by_a_pan_has_normal_texture(step):
    frames = add_noise(crop_view(step * n) for n in range(17))
    for result, frame in zip(stabilize_frames(frames, stylize_stub), frames, strict=True):
        edge = get_texture(result, frame)[:, -16:]
        assert edge.std() == pytest.approx(get_texture(stylize_stub(frame), frame).std(), rel=0.25)
        correlations = np.corrcoef(edge.T)  # Streaks, mirrors and repeats correlate distant columns.
        assert np.triu(correlations, 4).max() < 0.6


def test_pan_over_a_flat_region_does_not_repeat_the_texture():
    def stylize_reseeded(frame, seed):
        return to_image(get_base_color(frame) + np.random.default_rng(seed).normal(0, 14, (HEIGHT, WIDTH, 1)))

    frames = [crop_view(3 * n) for n in range(33)]
    for frame in frames:
        frame.paste("gray", (0, 0, WIDTH, 40))
    *_, last = stabilize_frames(
        frames, lambda frame: stylize_reseeded(frame, 0), stylize_reseeded=stylize_reseeded
    )
    sky = get_texture(last, frames[-1])[:40, -96:]
    assert max(np.corrcoef(sky[:, lag:].ravel(), sky[:, :-lag].ravel())[0, 1] for lag in range(4, 50)) < 0.15


def test_static_camera_does_not_reseed():
    frames = add_noise(draw_square(crop_view(), 4 * n, 50) for n in range(12))
    assert len(list(stabilize_frames(frames, stylize_stub, stylize_reseeded=lambda frame, seed: 1 / 0))) == 12


@pytest.mark.parametrize(
    "step, scale_factor, has_fast_motion",
    [(0.7, 1, False), (0.7, 1, True), (0, 1.01, False), (0, 0.995, False)],
)
def test_texture_keeps_its_scale_and_contrast_in_a_long_shot(step, scale_factor, has_fast_motion):
    def stylize_texture_only(frame):
        return to_image(128 + read_pixels(stylize_stub(frame)) - get_base_color(frame))

    frames = add_noise(crop_view(step * n, 20, scale_factor**n) for n in range(130))
    if has_fast_motion:  # Every frame is then a keyframe.
        frames = [draw_square(frame, 37 * n % 180, 5, 12, "blue") for n, frame in enumerate(frames)]
    for result, frame in zip(stabilize_frames(frames, stylize_texture_only), frames, strict=True):
        actual, independent = read_pixels(result).mean(2), read_pixels(stylize_texture_only(frame)).mean(2)
        assert actual.std() == pytest.approx(independent.std(), rel=0.15)
        assert np.diff(actual).std() == pytest.approx(np.diff(independent).std(), rel=0.2)


@pytest.mark.parametrize("cut_index", [1, 3, 8, 9, 12])
def test_cut_resets_the_state(cut_index):
    other = load_example("rocket", SIZE)
    frames = [crop_view(n) for n in range(cut_index)] + [other] * 6
    results = list(stabilize_frames(frames, stylize_stub))
    assert measure_distance(results[0], stylize_stub(frames[0])) == 0
    assert max(map(get_max_color_error, results, frames, strict=True)) < 35
    assert [measure_distance(result, stylize_stub(other)) for result in results[cut_index:]] == [0] * 6


@pytest.mark.parametrize("step", [1, 4, 13])
def test_moving_object_leaves_no_ghosting_or_smearing(step):
    frames = add_noise(draw_square(crop_view(), 5 + step * n, 95) for n in range(12))
    results = list(stabilize_frames(frames, stylize_stub))
    assert max(map(get_max_color_error, results, frames, strict=True)) < 35
    assert measure_distance(read_pixels(results[0])[:60], read_pixels(results[-1])[:60]) < 2


@pytest.mark.parametrize("frame_index", [1, 4, 7])
def test_object_in_one_frame_appears_only_in_that_frame(frame_index):
    frames = [crop_view() for _ in range(9)]
    draw_square(frames[frame_index], 90, 60, 10, "blue")
    is_visible = [
        read_pixels(result)[62:68, 92:98, 0].mean() < 80 for result in stabilize_frames(frames, stylize_stub)
    ]
    assert is_visible == [n == frame_index for n in range(9)]


def test_change_below_the_threshold_accumulates_and_is_stylized():
    def stylize_edges(frame):
        return to_image(128 + 3 * cv2.Laplacian(read_pixels(frame), -1))

    grays = (Image.new("RGB", SIZE, (100,) * 3) for _ in count())
    frames = [draw_square(next(grays), 80, 50, color=(100 + min(n // 3, 20),) * 3) for n in range(80)]
    *_, last = stabilize_frames(frames, stylize_edges)
    assert abs(read_pixels(last) - read_pixels(stylize_edges(frames[-1])))[55:70, 79:81].mean() < 20  # Of 60.


def test_low_frequency_color_follows_the_model():
    tints = iter([0, *[40] * 50])
    *_, last = stabilize_frames(
        [crop_view()] * 50, lambda frame: to_image(get_base_color(frame) + next(tints))
    )
    assert get_texture(last, crop_view()).mean() == pytest.approx(40, abs=2)


def test_shape_in_the_alpha_channel_is_tracked():
    frames = [draw_square(Image.new("RGBA", SIZE), 10 + 9 * n, 50, color="black") for n in range(10)]
    results = list(stabilize_frames(frames, lambda frame: frame.getchannel("A").convert("RGB")))
    assert {result.mode for result in results} == {"RGB"}
    for result, frame in zip(results, frames, strict=True):
        assert measure_distance(result.convert("L"), frame.getchannel("A")) < 1


def test_caller_may_reuse_one_image():
    def reuse_image(image):
        for left in (0, 50, 100, 101):
            image.paste(crop_view(left))
            yield image

    assert list(stabilize_frames(reuse_image(crop_view()), stylize_stub)) == list(
        stabilize_frames(map(crop_view, (0, 50, 100, 101)), stylize_stub)
    )


@pytest.mark.parametrize("size", [(1, 1), (5, 70), (33, 31), (3000, 2), (2, 3000), (33000, 1)])
def test_frames_may_have_any_size_and_change_size(size):
    frames = [crop_view(4 * n).resize(size) for n in range(5)] + [
        crop_view(),
        crop_view(1),
        crop_view().resize(size),
    ]
    results = list(stabilize_frames(frames, stylize_stub))
    assert [result.size for result in results] == [frame.size for frame in frames]
    assert results[5] == stylize_stub(frames[5]) and results[7] == stylize_stub(frames[7])


def test_empty_input_yields_nothing():
    assert list(stabilize_frames([], stylize_stub)) == []


def test_worker_count_does_not_change_the_result():
    frames = add_noise(draw_square(crop_view(1.5 * n), 7 * n, 40) for n in range(30))
    threads = cv2.getNumThreads()
    assert list(stabilize_frames(frames, stylize_stub, worker_count=4)) == list(
        stabilize_frames(frames, stylize_stub)
    )
    assert cv2.getNumThreads() == threads


def test_workers_run_concurrently():
    barrier = threading.Barrier(2, timeout=30)
    assert (
        len(
            list(
                stabilize_frames([crop_view()] * 9, lambda frame: (barrier.wait(), frame)[1], worker_count=2)
            )
        )
        == 9
    )


def test_stylize_error_propagates_and_no_thread_leaks():
    threads = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        list(stabilize_frames([crop_view()] * 30, lambda frame: 1 / 0, worker_count=3))
    results = stabilize_frames([crop_view()] * 30, stylize_stub, worker_count=3)
    next(results)
    results.close()
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize(
    "worker_count, is_large, max_read_ahead", [(1, False, 16), (3, False, 32), (16, True, 24)]
)
def test_read_ahead_is_bounded(monkeypatch, worker_count, is_large, max_read_ahead):
    if is_large:
        monkeypatch.setattr(stabilization, "_MAX_CONCURRENT_PIXELS", 2 * WIDTH * HEIGHT)
    read = []
    endless = (read.append(n) or crop_view() for n in count())
    for yielded_count, _ in enumerate(islice(stabilize_frames(endless, stylize_stub, worker_count), 30)):
        assert len(read) - yielded_count <= max_read_ahead


def test_memory_does_not_grow_with_length():
    def measure_peak_memory(length):
        tracemalloc.start()
        try:
            for _ in stabilize_frames((crop_view(n % 200) for n in range(length)), stylize_stub):
                pass
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(160) < 1.5 * measure_peak_memory(40)
