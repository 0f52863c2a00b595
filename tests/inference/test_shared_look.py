"""Several contents get one color transform in photo mode."""

from pathlib import Path

import numpy as np
import pytest
from conftest import load_example, measure_distance, read_pixels
from helpers.photo import patch_model, to_uint8_image
from PIL import Image

from stylekit import StylekitError
from stylekit.inference.color_transfer.look import MAX_REFERENCE_COUNT

STYLE, COMMAND = load_example("cafe_terrace"), "stylize shoot style.jpg --mode photo --device cpu -o"


@pytest.fixture
def model_calls(monkeypatch):
    """The mock normalizes each image's mean color, so a per-image fit differs between images."""
    return patch_model(monkeypatch, lambda x: x - x.mean((2, 3), keepdims=True) + 0.5)


def build_shoot(count):
    """Differently colored scenes, each with the same green patch at another position."""
    rng = np.random.default_rng(0)
    images = [to_uint8_image(rng.uniform(50, 200, 3) + rng.normal(0, 10, (48, 64, 1))) for _ in range(count)]
    for index, image in enumerate(images):
        image.paste((30, 160, 110), (2 * index, 20, 2 * index + 20, 40))
    return images


def measure_patch_spread(images):
    return np.ptp(
        [read_pixels(image)[30, 2 * index + 10] for index, image in enumerate(images)], axis=0
    ).max()


def write_shoot(count):
    Path("shoot").mkdir(exist_ok=True)
    for index, image in enumerate(build_shoot(count)):
        image.save(f"shoot/{index:02}.png")


def read_outputs(directory):
    return [read_pixels(path) for path in sorted(Path(directory).iterdir())]


def test_batch_shares_a_look_unless_each_is_requested(stylizer, model_calls):
    shoot = build_shoot(3)
    shared = stylizer.stylize_batch(iter(shoot), STYLE, mode="photo")
    assert measure_patch_spread(shared) <= 2 and measure_distance(shared[0], shoot[0]) > 3
    assert measure_distance(stylizer.stylize_batch(shoot[::-1], STYLE, mode="photo")[2], shared[0]) == 0
    assert measure_distance(stylizer.stylize(shoot[0], stylizer.fit_look(shoot, STYLE)), shared[0]) == 0
    separate = stylizer.stylize_batch(shoot, STYLE, mode="photo", look="each")
    assert measure_patch_spread(separate) > 20
    assert measure_distance(separate[1], stylizer.stylize(shoot[1], STYLE, mode="photo")) == 0


def test_look_supports_regions(stylizer, model_calls):
    shoot, mask = build_shoot(2), Image.fromarray(np.uint8([[255, 0]])).resize((64, 48))
    controls = {"mode": "photo", "region": [(mask, load_example("rocket"))]}
    look = stylizer.fit_look(shoot, STYLE, **controls)
    assert (
        measure_distance(
            stylizer.stylize(shoot[0], look, **controls), stylizer.stylize_batch(shoot, STYLE, **controls)[0]
        )
        == 0
    )
    with pytest.raises(StylekitError, match="region"):
        stylizer.stylize(shoot[0], look)


def test_directory_has_one_look_in_every_shard_at_a_constant_cost(cli, model_calls):
    write_shoot(MAX_REFERENCE_COUNT + 2)
    cli(COMMAND, "whole/")
    assert len(model_calls) == MAX_REFERENCE_COUNT and measure_patch_spread(read_outputs("whole")) <= 2
    for shard in "0/2", "1/2":
        cli(COMMAND, "sharded/", "--shard", shard)
    assert np.array_equal(read_outputs("whole"), read_outputs("sharded"))


def test_rerun_keeps_the_look_after_images_are_added(cli, model_calls):
    write_shoot(2)
    cli(COMMAND, "out/")
    for count in 4, 5:
        write_shoot(count)
        assert "skipped" in cli(COMMAND, "out/", "--skip-existing").stderr
    outputs = read_outputs("out")
    assert len(outputs) == 5 and measure_patch_spread(outputs) <= 2
    cli(COMMAND, "each/", "--look", "each")
    assert measure_patch_spread(read_outputs("each")) > 20


def test_unreadable_image_fails_only_its_own_job(cli, model_calls):
    write_shoot(2)
    Path("shoot/junk.png").write_text("not an image")
    Path("shoot/truncated.png").write_bytes(Path("shoot/00.png").read_bytes()[:2000])
    cli(COMMAND, "out/", exit_code=1)
    outputs = read_outputs("out")
    assert len(outputs) == 2 and measure_patch_spread(outputs) <= 2
