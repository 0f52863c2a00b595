"""`quality` and `max_bytes`, for images and videos."""

import io
from pathlib import Path
from random import Random

import numpy as np
import pytest
from conftest import load_example, measure_distance
from helpers.video import get_audio_duration, read_animation, read_video, write_video
from PIL import Image

from stylekit import DeepImage, StylekitError, save
from stylekit.config.schema import StylizeConfig
from stylekit.io.filesystem import ProtectedInputs
from stylekit.io.size_limit import Reduction, fit_settings
from stylekit.io.video.loading import read_video_fingerprint
from stylekit.io.video.output import save_video

IMAGE = load_example("coffee", (300, 200))


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def encode_bytes(image, format_name, **options):
    save(image, buffer := io.BytesIO(), format_name, **options)
    return buffer.getvalue()


def save_pan(name, **options):
    """Return the result, and the number of frames that were stylized."""
    frames = [IMAGE.crop((4 * n, 0, 4 * n + 144, 96)) for n in range(12)]
    source, stylized = write_video("a.mp4", frames, audio="aac"), []

    def record_frames(images, **_):
        for image in images:
            stylized.append(image)
            yield image

    arguments = source, Path(name), Path(name).suffix, record_frames, StylizeConfig(**options)
    return save_video(*arguments, protected=ProtectedInputs([]), fingerprint="stylekit 1"), len(stylized)


def test_search_meets_the_limit_with_few_trials():
    rng = Random(0)
    for _ in range(300):
        exponent, trials = rng.uniform(1, 2.2), []

        def count_bytes(settings, exponent=exponent, trials=trials):
            trials.append(settings)
            return round(settings.get("quality", 95) * settings.get("side", 4000) ** exponent)

        max_bytes = count_bytes(
            {"quality": rng.randint(50, 94), "side": rng.choice([4000, rng.randint(64, 4000)])}
        )
        reductions = Reduction("quality", 50, 95), Reduction("side", 64, 4000)
        settings = fit_settings(count_bytes, reductions, count_bytes({}), max_bytes)
        assert len(trials) <= 2 + 7 and ("side" not in settings or settings["quality"] == 50)
        assert 0.8 * max_bytes <= count_bytes(settings) <= max_bytes


@pytest.mark.parametrize("format_name", ["jpg", "webp"])
def test_quality_is_reduced_before_size(format_name):
    full, lower = encode_bytes(IMAGE, format_name), encode_bytes(IMAGE, format_name, quality=70)
    assert len(lower) < 0.7 * len(full) and encode_bytes(IMAGE, format_name, max_bytes=len(full)) == full
    data = encode_bytes(IMAGE, format_name, max_bytes=len(lower))
    assert 0.85 * len(lower) < len(data) <= len(lower) and Image.open(io.BytesIO(data)).size == IMAGE.size


@pytest.mark.parametrize(
    ("image", "format_name", "max_bytes"),
    [
        (IMAGE, "jpg", 5000),
        (IMAGE, "png", 40_000),
        (DeepImage(np.asarray(IMAGE) * np.uint16(250)), "png", 60_000),
    ],
)
def test_size_is_reduced_with_a_warning(image, format_name, max_bytes):
    with pytest.warns(UserWarning, match=r"reduced to .*\d+x\d+ to meet max_bytes"):
        data = encode_bytes(image, format_name, max_bytes=f"{max_bytes / 1000}kB")
    width, height = Image.open(io.BytesIO(data)).size
    assert 0.8 * max_bytes < len(data) <= max_bytes and abs(width / height - 1.5) < 0.02


def test_print_is_not_resized_and_nothing_is_written(stylizer):
    result = stylizer.stylize(IMAGE, load_example("night_cafe"), size="1x1in", strength=0)
    with pytest.raises(StylekitError, match=r"cannot meet max_bytes=3kB: .*a print is not resized"):
        save(result, "print.jpg", max_bytes="3kB")
    with pytest.raises(StylekitError, match="cannot meet max_bytes=100B"):
        save(IMAGE, "small.jpg", max_bytes=100)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("name", "fraction"), [("b.gif", 0.25), ("b.mp4", 0.6), ("b.webp", 0.2)])
def test_video_meets_the_limit_and_is_stylized_once(name, fraction):
    save_pan(name)
    max_bytes = int(fraction * Path(name).stat().st_size)
    result, stylized_count = save_pan(name, max_bytes=max_bytes)
    assert Path(name).stat().st_size <= max_bytes and stylized_count == 12
    assert "to meet max_bytes" in result.notes[0] and read_video_fingerprint(Path(name)) == "stylekit 1"
    frames = read_video(name) if name == "b.mp4" else read_animation(name)
    expected = IMAGE.crop((0, 0, 144, 96)).resize(result.size, Image.Resampling.LANCZOS)
    assert measure_distance(frames[0][0].convert("RGB"), expected) < 10
    if name == "b.mp4":
        assert get_audio_duration(name) == pytest.approx(0.48, abs=0.05)
    else:
        assert [delay for _, delay in frames] == [80] * 6


def test_impossible_video_limit_keeps_the_existing_file():
    Path("b.mp4").write_bytes(b"earlier")
    with pytest.raises(StylekitError, match=r"^cannot meet max_bytes=1kB: the smallest encoding has [^\n]+$"):
        save_pan("b.mp4", max_bytes=1000)
    assert Path("b.mp4").read_bytes() == b"earlier" and len(list(Path().iterdir())) == 2
