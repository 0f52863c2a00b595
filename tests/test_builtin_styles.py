"""The built-in styles' files and names, and their use by `evaluate` and `train`."""

import json
import random
import shutil
import string
from pathlib import Path

import pytest
from conftest import assert_one_line
from helpers.evaluation import create_evaluate_runner
from helpers.training import SMALL_DATA_FLAGS, SMALL_MODEL_FLAGS, are_weights_equal, load_run_weights
from PIL import Image

from stylekit.errors import ImageError
from stylekit.io.image.discovery import find_images
from stylekit.styles import STYLE_DIRECTORY, get_style, list_styles, resolve_style, resolve_style_collection


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_at_least_30_styles_fit_in_8_megabytes():
    assert len(list_styles()) >= 30
    assert sum(path.stat().st_size for path in STYLE_DIRECTORY.iterdir()) <= 8_000_000


def test_every_style_is_a_credited_rgb_image():
    assert set(find_images(STYLE_DIRECTORY)) == {style.path for style in list_styles()}
    manual = (Path(__file__).parents[1] / "docs" / "styles.md").read_text("utf-8")
    for style in list_styles():
        with Image.open(style.path) as image:
            assert image.mode == "RGB" and min(image.size) >= 512, style.name
        assert resolve_style(style.name) == style.path and style.path.stem == style.name
        assert style.title and style.artist and style.credit
        assert f"| `{style.name}` | {style.title} |" in manual


@pytest.mark.parametrize("name", ["mosaic", "all", "unrelated"])
@pytest.mark.parametrize("create_path", [Path.touch, Path.mkdir, lambda path: path.symlink_to("missing")])
def test_an_existing_path_takes_precedence(name, create_path):
    create_path(Path(name))
    assert resolve_style(name) == resolve_style_collection(name) == Path(name)


@pytest.mark.parametrize("value", ["mosaic.jpg", "./mosaic", "mosaic/", "styles/mosaic", "-", "~", "", ".."])
def test_a_value_that_is_not_a_bare_name_is_unchanged(value):
    assert resolve_style(value) == Path(value)
    assert get_style(value) is None


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("starry_night", "starry-night"),
        ("Starry Night", "starry-night"),
        ("stary", "starry-night"),
        ("The Scream", "scream"),
        ("kandinsky", "composition-viii"),
        ("glass", "stained-glass"),
    ],
)
def test_a_mistyped_name_suggests_the_nearest(query, expected):
    with pytest.raises(ImageError, match=rf"did you mean {expected}\?"):
        resolve_style(query)


def test_one_inserted_letter_suggests_the_original_name():
    rng = random.Random(0)
    for style in list_styles():
        index = rng.randrange(len(style.name) + 1)
        with pytest.raises(ImageError, match=rf"did you mean {style.name}\?"):
            resolve_style(style.name[:index] + rng.choice(string.ascii_lowercase) + style.name[index:])


@pytest.mark.parametrize(
    "query", ["qqqq", "x" * 5000, "a\0b", "a\nb"], ids=["short", "long", "nul", "newline"]
)
def test_an_unrelated_name_refers_to_the_list_in_one_line(query):
    with pytest.raises(ImageError, match="`stylekit styles`") as caught:
        resolve_style(query)
    assert "\n" not in str(caught.value)


def test_all_is_valid_only_for_a_collection():
    assert resolve_style_collection("all") == STYLE_DIRECTORY
    with pytest.raises(ImageError, match="expected one style"):
        resolve_style("all")


def test_evaluate_accepts_names(cli, vgg_file):
    run_evaluate = create_evaluate_runner(cli, vgg_file)
    Path("outputs").mkdir()
    shutil.copy("photos/coffee.jpg", "outputs/photo__ink.jpg")
    shutil.copy(get_style("ink").path, "ink.webp")
    Path("pairs.txt").write_text("photo ink")
    by_file, by_name, by_collection = (
        json.loads(run_evaluate(f"photo.jpg {style} --outputs outputs --json").stdout)["means"]
        for style in ("ink.webp", "ink", "all --pairs pairs.txt")
    )
    assert by_file == by_name == by_collection
    assert_one_line(run_evaluate("photo.jpg pencl", exit_code=1), 1, "did you mean pencil?")


def test_train_accepts_names(cli, vgg_file):
    command = f"train {SMALL_DATA_FLAGS} {SMALL_MODEL_FLAGS} --vgg {vgg_file} --steps 1 -q"
    shutil.copy(get_style("ink").path, "ink.webp")
    cli(f"{command} --style ink -o by_name")
    cli(f"{command} --style ink.webp -o by_file")
    assert are_weights_equal(load_run_weights("by_name"), load_run_weights("by_file"))
    assert_one_line(cli(f"{command} --style pencl -o run", exit_code=1), 1, "did you mean pencil?")
