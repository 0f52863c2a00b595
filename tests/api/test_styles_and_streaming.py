"""Built-in names, pickled styles, sweeps, progress and live frames."""

import pickle

import numpy as np
import pytest
from conftest import load_example, measure_distance, read_pixels
from PIL import Image

from stylekit import StylekitError, Stylizer
from stylekit.image.sheet_layout import ContactSheet
from stylekit.inference.contact_sheet import label_styles
from stylekit.styles import get_style, list_styles

CONTENT = load_example("coffee", (64, 48))


@pytest.fixture(scope="module")
def style(stylizer):
    return stylizer.encode(load_example("night_cafe"))


def test_builtin_name_is_its_file(stylizer, style):
    by_path = stylizer.encode(get_style("starry-night").path)
    assert stylizer.encode("starry-night").image == by_path.image
    expected = stylizer.stylize(CONTENT, style, blend=[(by_path, 0.5)])
    assert stylizer.stylize(CONTENT, style, blend=[("starry-night", 0.5)]) == expected
    with pytest.raises(StylekitError, match="did you mean starry-night"):
        stylizer.stylize(CONTENT, style, region=[(Image.new("L", CONTENT.size), "stary-night")])


def test_all_expands_to_labeled_builtin_styles():
    labels = [label for label, _ in label_styles(["a/b/c.jpg", "all"])]
    assert labels == ["c.jpg", *(style.name for style in list_styles())]


def test_a_pickle_of_0_6_0_has_its_patches_extracted_again(stylizer, style):
    state = style.__getstate__() | {"_patches": {1: {"keys": None, "patches": None}}}
    del state["_weight"]
    (restored := object.__new__(type(style))).__setstate__(state)
    assert stylizer.stylize(CONTENT, restored, size=120) == stylizer.stylize(CONTENT, style, size=120)


def test_pickled_style_works_with_the_same_weights(stylizer, torch_stylizer, style):
    restored, expected = pickle.loads(pickle.dumps(style)), stylizer.stylize(CONTENT, style, size=120)
    assert Stylizer(device="cpu", threads=3).stylize(CONTENT, restored, size=120) == expected
    on_torch_expected = torch_stylizer.stylize(
        CONTENT, torch_style := torch_stylizer.encode(load_example("night_cafe"))
    )
    assert torch_stylizer.stylize(CONTENT, pickle.loads(pickle.dumps(torch_style))) == on_torch_expected
    assert measure_distance(torch_stylizer.stylize(CONTENT, restored), on_torch_expected) < 3


def test_sweep_has_a_labeled_cell_for_each_combination(stylizer, style, monkeypatch):
    cells, labels, set_cell = {}, [], ContactSheet.set_cell
    monkeypatch.setattr(ContactSheet, "set_cell", lambda *x: cells.update({x[2]: x[3]}) or set_cell(*x))
    monkeypatch.setattr("stylekit.image.sheet_layout.draw_label", lambda *x: labels.append(x[2]))
    stylizer.sheet(CONTENT, {"cafe": style}, detail=np.array([0.25, 1]), seed=range(2))
    assert len(cells) == 4 and labels[8:12] == ["detail 1", "seed 0", "cafe", "photo 1"]
    assert cells[2] == stylizer.stylize(CONTENT, style, detail=1, seed=0)
    with pytest.raises(StylekitError, match="detail has several values"):
        stylizer.stylize(CONTENT, style, detail=[0.3, 0.9])


def test_progress_increases_to_one(stylizer, style):
    fractions = []
    result = stylizer.stylize(CONTENT, style, size=300, on_progress=fractions.append)
    assert len(fractions) > 2 and fractions == sorted(fractions) and fractions[-1] == 1
    assert result == stylizer.stylize(CONTENT, style, size=300)


@pytest.mark.parametrize("controls", [{}, {"mode": "photo"}, {"size": "48x48"}])
def test_live_mode_answers_before_reading_ahead(stylizer, style, controls):
    events = []

    def read_frames():
        for gain in (0.3, 0.6, 1):  # A fade-in, which is otherwise buffered.
            events.append("read")
            yield CONTENT.point(lambda value, gain=gain: value * gain)

    for _ in stylizer.stylize_frames(read_frames(), style, live=True, **controls):
        events.append("result")
    assert events == ["read", "result"] * 3


def test_live_mode_is_steadier_than_independent_frames(stylizer, style):
    scene = load_example("coffee", (108, 64))
    frames = [scene.crop((3 * n, 0, 3 * n + 96, 64)) for n in range(4)]

    def measure_flicker(images):
        arrays = np.stack([read_pixels(image) for image in images])
        return np.abs(arrays[1:, :, :-16] - arrays[:-1, :, 3:-13]).mean()

    live_flicker = measure_flicker(stylizer.stylize_frames(frames, style, live=True))
    assert live_flicker < 0.5 * measure_flicker(stylizer.stylize_batch(frames, style))
