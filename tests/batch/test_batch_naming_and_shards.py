"""Output name collisions, and the partition of a batch into shards."""

import random
from pathlib import Path

import pytest
from helpers.batch import install_fake_stylizer, parse_statuses, read_files, write_image

from stylekit.batch.shards import Shard


@pytest.fixture(autouse=True)
def stylizer_calls(monkeypatch):
    return install_fake_stylizer(monkeypatch)


def test_collision_tags_are_independent_of_path_spelling(cli):
    for index, name in enumerate(["all/in/IMG_1.jpg", "all/in/IMG_1.heic", "all/more/IMG_1.jpg"]):
        write_image(name, 80 * index)
    names = cli("stylize all/in all/more style.jpg -o out/").stdout.split()
    Path("all").rename("moved")
    again = [Path("moved/more").absolute(), "photos/../moved/in", "moved/in", Path("style.jpg").absolute()]
    assert parse_statuses(cli("stylize -o out/ --skip-existing --json", *again)) == ["skipped"] * 3
    assert len(set(names)) == len(read_files("out")) == 3


def test_a_new_collision_does_not_rename_an_existing_output(cli):
    write_image("in/IMG_1.jpg")
    cli("stylize in style.jpg -o out/")
    write_image("in/IMG_1.heic", 99)
    assert parse_statuses(cli("stylize in style.jpg -o out/ --skip-existing --json")) == [
        "skipped",
        "written",
    ]


@pytest.mark.parametrize("seed", range(4))
def test_shards_cover_the_batch_while_files_are_added(cli, seed):
    rng, outputs = random.Random(seed), []
    names = [
        f"{rng.choice(['', 'trip/'])}{rng.choice(['IMG_', 'b', 'é '])}{n}" for n in rng.sample(range(99), 12)
    ]
    for name in names:
        write_image(f"in/{name}.jpg")
    count = rng.randint(2, 4)
    for index in range(count):
        directory = Path("in").absolute() if index % 2 else "in"
        outputs += cli(f"stylize -o out/ --shard {index}/{count}", directory, "style.jpg").stdout.splitlines()
        write_image(f"in/A{index}.jpg")
    assert sorted(path for path in outputs if "/A" not in path) == sorted(
        f"out/{n}__style.jpg" for n in names
    )


@pytest.mark.parametrize("step", [1, 2, 10])
def test_numbered_files_are_distributed_evenly(step):

    names = [Path(f"IMG_{number * step:04}.jpg") for number in range(120)]
    for count in (2, 3, 8):
        shard_sizes = [sum(name in Shard(index, count) for name in names) for index in range(count)]
        assert sum(shard_sizes) == 120 and max(shard_sizes) <= 120 / count + 3


@pytest.mark.parametrize(
    "settings", [{}, {"WORLD_SIZE": "2"}, {"WORLD_SIZE": "x", "RANK": ""}, {"WORLD_SIZE": "0", "RANK": "0"}]
)
def test_invalid_rank_variables_are_ignored(cli, monkeypatch, settings):
    for name, value in {"TORCHELASTIC_RUN_ID": "none", **settings}.items():
        monkeypatch.setenv(name, value)
    assert len(cli("stylize photos style.jpg").stdout.split()) == 2
