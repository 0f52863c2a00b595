"""`--style`, `--files-from` and `--dry-run`."""

import os
import random
from itertools import batched
from pathlib import Path

import pytest
from conftest import assert_one_line
from helpers.batch import install_fake_stylizer, list_files, parse_statuses, read_files, write_image
from PIL import Image

from stylekit.batch.planner import BatchRequest, create_plan
from stylekit.batch.runner import run_plan
from stylekit.cli.arguments import parse_path_list


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    return install_fake_stylizer(monkeypatch)


def read_red_values(directory):
    return sorted(Image.open(path).getpixel((0, 0))[0] for path in Path(directory).iterdir())


def test_style_is_repeatable_and_makes_every_argument_content(cli):
    cli("stylize --style style.jpg --style scream --style ./style.jpg -o out photo.jpg photos/coffee.jpg")
    assert list_files("out") == [f"{c}__{s}.jpg" for c in ("coffee", "photo") for s in ("scream", "style")]
    assert cli("stylize --style scream photo.jpg -o one.png").stdout == "one.png\n"


def test_a_list_of_one_file_is_a_batch(cli):
    assert cli("stylize --style scream -o out photo.jpg").stdout == f"out{os.sep}photo__scream.jpg\n"
    assert_one_line(cli("stylize --style scream -o out photo.jpg", exit_code=None), 1, "--skip-existing")


@pytest.mark.parametrize("policy", ["", "--overwrite", "--skip-existing"])
@pytest.mark.parametrize("seed", range(3))
def test_any_split_of_a_list_gives_one_output_for_each_file(cli, seed, policy):
    generator = random.Random(seed)
    paths = [f"in/{directory}/{name}.png" for directory in "abc" for name in ("IMG_1", "IMG_2")]
    for red, path in enumerate(paths):
        write_image(path, red)

    def run_commands(options):
        generator.shuffle(paths)
        for chunk in batched(paths, generator.randint(1, 5), strict=False):
            cli(f"stylize --style scream -o out/ {options}", *chunk)

    run_commands(policy)
    assert read_red_values("out") == list(range(6))
    files = read_files("out")
    run_commands("--skip-existing")
    assert read_files("out") == files
    run_commands("--overwrite --strength 0.5")
    assert list_files("out") == list(files) and read_red_values("out") == list(range(6))
    assert not set(read_files("out").values()) & set(files.values())


@pytest.mark.parametrize("if_exists", [None, "replace", "skip"])
def test_concurrent_commands_do_not_replace_each_others_outputs(cli, if_exists):
    plans, results = [], []
    for red, path in enumerate(["a/IMG.png", "b/IMG.png"]):
        write_image(path, red)
        request = BatchRequest(
            [Path(path)], [Path("style.jpg")], output="out/", if_exists=if_exists, is_list=True
        )
        plans.append(create_plan(request))
    for plan in plans:
        run_plan(plan, results.append)
    assert [result.status for result in results] == ["written"] * 2 and read_red_values("out") == [0, 1]


def test_both_forms_of_the_command_resume_each_other(cli):
    cli("stylize photos/coffee.jpg scream")
    cli("stylize --style scream photos/rocket.jpg")
    for arguments in ("photos scream", "--style scream photos"):
        assert parse_statuses(cli(f"stylize {arguments} --skip-existing --json")) == ["skipped"] * 2


@pytest.mark.parametrize(
    "data",
    [
        "a b.jpg\né.jpg".encode(),
        "a b.jpg\r\n\r\né.jpg\r\n \r\n".encode("utf-8-sig"),
        "a b.jpg\r\né.jpg\r\n".encode("utf-16"),
        "a b.jpg\0é.jpg\0".encode(),
        "a b.jpg\0é.jpg\0\n".encode(),
    ],
)
def test_path_lists_are_read_as_tools_write_them(data):
    assert parse_path_list(data) == [Path("a b.jpg"), Path("é.jpg")]


def test_a_nul_separated_list_round_trips_any_name():
    generator = random.Random(0)
    alphabet = [byte for byte in range(1, 256) if byte not in b"/\\"]
    names = [b"x" + bytes(generator.choices(alphabet, k=12)) for _ in range(200)]
    assert [os.fsencode(path) for path in parse_path_list(b"\0".join(names))] == names


def test_files_from_adds_to_the_arguments(cli):
    Path("list.txt").write_text("photos/coffee.jpg\nmissing.jpg\n")
    result = cli("stylize photo.jpg scream --files-from list.txt -o out/", exit_code=1)
    assert "missing.jpg: No such file" in result.stderr
    cli("stylize --files-from - --style scream -o out/", stdin=b"photos/rocket.jpg\0")
    assert list_files("out") == ["coffee__scream.jpg", "photo__scream.jpg", "rocket__scream.jpg"]
    assert "is empty" in cli("stylize --files-from - scream", stdin=b"").stderr
    assert_one_line(cli("stylize --files-from missing.txt scream", exit_code=None), 1, "missing.txt")


@pytest.mark.parametrize(
    "arguments",
    [
        "photos styles -o out/new/",
        "photo.jpg style.jpg",
        "photo.jpg photos style.jpg --skip-existing",
        "photos missing.jpg text.jpg style.jpg --overwrite",
        "photo.jpg text.jpg",
        "photo.jpg style.jpg -o text.jpg",
        "photo.jpg style.jpg -o text.jpg/out.jpg",
        "photos style.jpg --mask missing.png",
        "photos styles --shard 1/2 --format png",
        "clip.gif photo.jpg style.jpg --format gif",
        "clip.gif style.jpg -o frames/%04d.png",
    ],
)
def test_a_dry_run_predicts_the_real_run_and_writes_nothing(cli, calls, arguments):
    Path("text.jpg").write_text("not an image")
    write_image("clip.gif")
    cli("stylize photo.jpg style.jpg")
    paths = [Path(), *Path().rglob("*")]
    for path in paths:  # A temporary file would change its directory's modification time.
        os.utime(path, (0, 0))
    dry_run = cli(f"stylize {arguments} --dry-run", exit_code=None)
    assert calls.encode_count == 1 and {path.stat().st_mtime for path in paths} == {0}
    real_run = cli(f"stylize {arguments}", exit_code=None)
    assert (dry_run.stdout, dry_run.exit_code) == (real_run.stdout, real_run.exit_code)


def test_a_dry_run_reports_a_missing_model(cli):
    assert_one_line(cli("stylize photo.jpg scream --model missing --dry-run", exit_code=None), 1, "missing")


def test_a_dry_run_reports_planned_jobs_in_json(cli):
    cli("stylize photos/coffee.jpg scream")
    result = cli("stylize photos scream --skip-existing --dry-run --json")
    assert parse_statuses(result) == ["skipped", "planned"]
