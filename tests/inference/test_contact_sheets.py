"""Contact sheets: layout, labels, errors and limits."""

import gc
import json
import os
import weakref
from pathlib import Path
from random import Random

import cv2
import numpy as np
import pytest
from conftest import assert_one_line, load_example, measure_distance, save_untrained_model
from PIL import Image

from stylekit import StylekitError, Stylizer
from stylekit.image.labels import select_font
from stylekit.image.sheet_layout import ContactSheet

CONTENT, STYLE, OTHER_STYLE = (
    load_example("chelsea"),
    load_example("night_cafe"),
    load_example("church_at_auvers"),
)


def locate_image(image, sheet):
    """Assert that `sheet` contains `image`, and return its left and top coordinates."""
    squared_errors = cv2.matchTemplate(np.array(sheet), np.array(image), cv2.TM_SQDIFF)
    left, top = cv2.minMaxLoc(squared_errors)[2]
    assert measure_distance(sheet.crop((left, top, left + image.width, top + image.height)), image) < 1.5
    return left, top


def test_sheet_is_a_grid_of_the_job_results_and_the_only_output(cli):
    command = "stylize photos styles --device cpu --strength 0.8 --seed 3"
    before = set(Path().rglob("*"))
    assert cli(command, "--sheet", "sheet.png").stdout == "sheet.png\n"
    assert set(Path().rglob("*")) - before == {Path("sheet.png")}
    stylizer, sheet = Stylizer(device="cpu"), Image.open("sheet.png")
    contents, styles = sorted(Path("photos").iterdir()), sorted(Path("styles").iterdir())
    a, b, c, d = (
        locate_image(stylizer.stylize(p, s, strength=0.8, seed=3), sheet) for p in contents for s in styles
    )
    assert a[1] == b[1] < c[1] == d[1] and a[0] == c[0] < b[0] == d[0]
    assert measure_distance(stylizer.sheet(contents, styles, strength=0.8, seed=3), sheet) == 0
    Path("job.yaml").write_text("stylize: {sheet: again.png}")
    cli(command, "--config", "job.yaml")
    assert Path("again.png").read_bytes() == Path("sheet.png").read_bytes()


@pytest.mark.parametrize(
    ("size", "controls"),
    [
        ((192, 128), {}),
        ((192, 128), {"stroke": 0.5, "blend": [(OTHER_STYLE, 0.4)]}),
        ((30, 20), {"size": 64}),
        ((192, 128), {"mode": "photo", "mask": Image.linear_gradient("L").resize((96, 64))}),
    ],
)
def test_cell_uses_the_working_resolution_of_the_full_output(
    stylizer, monkeypatch, set_working_side, size, controls
):
    set_working_side(64)
    content, cells, set_cell = load_example("coffee", size), [], ContactSheet.set_cell
    monkeypatch.setattr(ContactSheet, "set_cell", lambda *cell: cells.append(cell[-1]) or set_cell(*cell))
    stylizer.sheet(content, STYLE, **controls)
    (cell,), full = cells, stylizer.stylize(content, STYLE, **controls)
    small, large = (x.resize((24, 16), Image.Resampling.BOX) for x in (cell, full))
    assert cell.height == 64 / controls.get("stroke", 1) and measure_distance(small, large) < 4
    assert cell == stylizer.stylize(content, STYLE, **controls | {"size": cell.height})


def test_invalid_image_is_reported_and_other_cells_are_drawn(cli, stylizer):
    Path("styles/bad.jpg").write_text("no")
    Path("photos/worse.jpg").write_text("no")
    result = cli("stylize photos styles --device cpu --sheet sheet.png --json", exit_code=1)
    assert_one_line(result, 1, "bad.jpg", "worse.jpg")
    assert json.loads(result.stdout)["status"] == "written"
    locate_image(stylizer.stylize("photos/rocket.jpg", "styles/pere_tanguy.jpg"), Image.open("sheet.png"))
    assert_one_line(cli("stylize photos/worse.jpg styles --sheet none.png", exit_code=None), 1, "worse.jpg")
    assert not Path("none.png").exists()
    with pytest.raises(StylekitError, match=r"bad\.jpg"):
        stylizer.sheet(CONTENT, ["style.jpg", "styles/bad.jpg"])


def test_sheet_follows_the_output_rules(cli):
    command = "stylize photo.jpg styles --sheet styles/sheet.jpg"
    cli(command)
    first = Path("styles/sheet.jpg").read_bytes()
    assert "1 skipped" in cli(command, "--skip-existing").stderr
    cli(command)
    assert Path("styles/sheet.jpg").read_bytes() == first
    assert "conflicts" in cli(command, "--skip-existing", "--seed", 1, exit_code=1).stderr
    assert_one_line(
        cli("stylize photo.jpg styles --sheet styles/pere_tanguy.jpg", exit_code=None), 2, "is an input"
    )
    assert_one_line(cli(command, "-o", "out/", exit_code=None), 2, "-o")
    assert_one_line(cli("stylize photo.jpg styles --sheet a.mp4", exit_code=None), 2, ".jpg")


def test_sheet_accepts_a_single_style_model_stdin_and_an_animation(cli, tmp_path):
    (tmp_path / "run").mkdir()
    save_untrained_model(tmp_path / "run", "cbam")
    CONTENT.save("loop.gif", append_images=[OTHER_STYLE])
    cli("stylize - loop.gif run --sheet a.png", stdin=Path("photo.jpg").read_bytes())
    assert Image.open("a.png").format == "PNG"


def test_any_name_renders_as_a_distinct_label():
    rng = Random(0)
    names = [
        "Ünï",
        "Ночь",
        "星月夜",
        "夜月星",
        "ليلة",
        "रात",
        "🎨",
        "a\nb",
        os.fsdecode(b"\xff.jpg"),
        "",
        "W" * 5000,
    ]
    names += ["".join(chr(rng.randrange(0x11000)) for _ in range(8)) for _ in range(12)]
    assert len({select_font(name)[0] for name in names}) == len(names)
    assert select_font("night_cafe.jpg")[0] == "night_cafe.jpg"
    (sheet := ContactSheet(names, names[:1])).set_cell(0, 0, CONTENT)
    assert np.array(sheet.render())[:, -4:].min() == 255  # No label overflows the right margin.


def test_labels_are_rendered(stylizer):
    first, second = (stylizer.sheet({name: CONTENT}, STYLE) for name in ("one", "two"))
    assert (
        measure_distance(first, second) > 0
        and measure_distance(*(x.crop((0, 0, 150, 76)) for x in (first, second))) == 0
    )


def test_memory_is_bounded(stylizer, monkeypatch):
    live_styles, live_counts, encode = weakref.WeakSet(), [], stylizer.encode

    def encode_and_count(source):
        live_styles.add(style := encode(source))
        live_counts.append(len(live_styles))
        return style

    monkeypatch.setattr(stylizer, "encode", encode_and_count)
    gc.disable()
    try:
        stylizer.sheet(CONTENT, [STYLE.resize((8, 8))] * 18, strength=0)
    finally:
        gc.enable()
    assert len(live_counts) == 18 and max(live_counts) <= 8
    (sheet := ContactSheet(["a"] * 40, ["b"] * 25)).set_cell(0, 0, Image.new("RGB", (600, 600)))
    assert np.prod(sheet.render().size) < 40e6
    with pytest.raises(StylekitError, match="1,000 pairings"):
        stylizer.sheet([CONTENT] * 77, [STYLE] * 13)
