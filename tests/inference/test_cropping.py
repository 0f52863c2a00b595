"""`size` as a shape: the crop's position, and its masks."""

from random import Random

import numpy as np
import pytest
from conftest import load_example, measure_distance, read_pixels
from helpers.video import read_video, write_video
from PIL import Image

from stylekit import DeepImage, StylekitError
from stylekit.inference.cropping import select_crop
from stylekit.inference.face_detection import Face

CONTENT = load_example("coffee", (96, 48))
CENTER = CONTENT.crop((24, 0, 72, 48))


@pytest.fixture(scope="module")
def style(stylizer):
    return stylizer.encode(load_example("night_cafe"))


def create_portrait_frame(left):
    frame = Image.new("RGB", (480, 160), "gray")
    frame.paste(load_example("astronaut", (320, 320)).crop((60, 0, 220, 160)), (left, 0))
    return frame


def test_crop_is_maximal_and_keeps_a_face_whole():
    rng = Random(0)
    for _ in range(300):
        source, target = ((rng.randint(200, 3000), rng.randint(200, 3000)) for _ in range(2))
        face = Face(rng.uniform(6, source[0] - 6), rng.uniform(6, source[1] - 6), 5, 0.9)
        left, top, right, bottom = select_crop(source, target, [[face]]).box
        width, height = right - left, bottom - top
        assert min(left, top) >= 0 and right <= source[0] and bottom <= source[1]
        assert width == source[0] or height == source[1]
        assert abs(width * target[1] - height * target[0]) <= max(target)
        assert (
            left <= face.x - 2.5 and face.x + 2.5 <= right and top <= face.y - 2.5 and face.y + 2.5 <= bottom
        )


def test_distant_faces_are_not_both_cut():
    faces = [Face(100, 100, 60, 0.9), Face(420, 100, 80, 0.9)]
    assert select_crop((1000, 300), (1, 1), [faces]).box == (270, 0, 570, 300)


def test_crop_without_faces_is_central_and_never_rotated(stylizer, style):
    assert stylizer.stylize(CONTENT, style, size="48x48", strength=0).tobytes() == CENTER.tobytes()
    result = stylizer.stylize(CONTENT, style, size="1x2in", dpi=24, strength=0)
    assert result.tobytes() == CONTENT.crop((36, 0, 60, 48)).tobytes() and result.info["dpi"] == (24, 24)


def test_crop_follows_a_detected_face(stylizer, style):
    frame = create_portrait_frame(320)
    result = stylizer.stylize(frame, style, size="160x160", strength=0)
    assert (read_pixels(result)[80] != 128).any(1).mean() > 0.9


@pytest.mark.parametrize("mode", ["paint", "photo"])
def test_masks_are_cropped_with_the_content(stylizer, style, mode):
    mask = Image.new("L", (192, 96))
    mask.paste(255, (0, 0, 72, 96))  # The crop's first 12 columns.
    controls = {"size": "48x48", "mask": mask, "mode": mode}
    for result in (
        stylizer.stylize(CONTENT, style, **controls),
        next(stylizer.stylize_frames([CONTENT], style, **controls)),
        *(stylizer.stylize_batch([CONTENT] * 2, style, **controls) if mode == "photo" else ()),
    ):
        difference = np.abs(read_pixels(result) - read_pixels(CENTER)).mean((0, 2))
        assert difference[:10].min() > 3 and difference[13:].max() == 0


def test_uint16_crop_keeps_depth_and_mask(stylizer, style):
    content = DeepImage(np.asarray(CONTENT).astype(np.uint16) * 256 + 7)
    mask = Image.new("L", CONTENT.size)
    mask.paste(255, (0, 0, 36, 48))
    result = stylizer.stylize_deep(content, style, size="0.16x0.16in", mask=mask)
    assert result.size == (48, 48) and result.info["dpi"] == (300, 300)
    assert np.array_equal(result.pixels[:, 13:], content.pixels[:, 37:72])
    assert np.abs(result.pixels[:, :10] - content.pixels[:, 24:34].astype(int)).mean() > 3 * 256


def test_video_has_one_crop_around_a_face_that_appears_later(stylizer, style, tmp_path):
    frames = [Image.new("RGB", (480, 160), "gray")] * 10 + [create_portrait_frame(320)] * 10
    source = write_video(str(tmp_path / "a.mp4"), frames)
    stylizer.stylize_video(source, style, tmp_path / "b.mp4", size="64x64", strength=0)
    results = [image for image, _ in read_video(tmp_path / "b.mp4")]
    assert len(results) == 20 and results[0].size == (64, 64)
    assert measure_distance(results[-1], results[0]) > 20 and measure_distance(results[-1], results[10]) < 2


def test_shape_over_the_pixel_limit_is_refused(stylizer, style):
    with pytest.raises(StylekitError, match=r"size 400x600cm \(47244x70866\) is larger than the limit"):
        stylizer.stylize(CONTENT, style, size="400x600cm")
