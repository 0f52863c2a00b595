"""The `stylize` command, with the bundled model."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pillow_heif
import pytest
from conftest import assert_one_line, load_example, measure_distance
from helpers.batch import list_files
from PIL import Image


@pytest.mark.parametrize("command", ["", "stylize", "train", "evaluate", "export", "convert"])
def test_help_does_not_import_torch(command):
    argv = [sys.executable, "-X", "importtime", "-m", "stylekit", *command.split(), "--help"]
    process = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert "Usage" in process.stdout and "torch" not in process.stderr


def test_stylize_does_not_import_training_dependencies(cli):
    argv = [sys.executable, "-X", "importtime", "-m", "stylekit", "stylize", "photo.jpg", "style.jpg"]
    process = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert process.stdout == "photo__style.jpg\n"
    assert not [
        name
        for name in ("torchvision", "huggingface_hub", "tensorboard", "stylekit.training")
        if name in process.stderr
    ]


def test_a_single_run_takes_the_next_free_number_and_gives_the_same_bytes(cli):
    assert [cli("stylize photo.jpg style.jpg").stdout for _ in "12"] == [
        "photo__style.jpg\n",
        "photo__style-2.jpg\n",
    ]
    assert Path("photo__style.jpg").read_bytes() == Path("photo__style-2.jpg").read_bytes()


def test_a_named_output_is_replaced_but_never_an_input(cli):
    Path("out.png").write_text("old")
    assert cli("stylize photo.jpg style.jpg -o out.png --overwrite").stdout == "out.png\n"
    assert Image.open("out.png").size == (96, 64)
    Path("link.jpg").symlink_to("photo.jpg")
    for output in ("photo.jpg", "./style.jpg", "link.jpg", "out.png --mask out.png"):
        assert_one_line(cli(f"stylize photo.jpg style.jpg -o {output}", exit_code=None), 2, "is an input")


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("missing.jpg style.jpg", 1, "missing.jpg: No such file"),
        ("photo.jpg missing.jpg", 1, "missing.jpg: No such file"),
        ("text.jpg style.jpg", 1, "text.jpg is not an image"),
        ("photo.jpg text.jpg", 1, "text.jpg is not an image"),
        ("photos style.jpg --mask text.jpg", 1, "text.jpg is not an image"),
        ("photo.jpg style.jpg --model text.jpg", 1, "not a valid stylekit model"),
        ("photo.jpg style.jpg -o text.jpg/out.jpg", 1, "cannot write"),
        ("photo.jpg", 2, "Missing argument 'STYLE'"),
        ("photo.jpg style.jpg --strength 80", 2, "--strength: expected a number from 0 to 1, not 80"),
        ("photo.jpg style.jpg --blend photo.jpg 30", 2, "--blend: expected a number from 0 to 1, not 30"),
        ("photo.jpg style.jpg --size 0", 2, "--size: expected an integer from 1 to 15000, not 0"),
        ("photo.jpg style.jpg --fps 0", 2, "--fps: expected a number above 0"),
        ("photo.jpg style.jpg --device gpu", 2, "--device: 'gpu' is not one of"),
        ("photo.jpg style.jpg --set stylize.stroke=9", 2, "stylize.stroke: expected a number from 0.25 to 4"),
        ("photo.jpg style.jpg --detail nan", 2, "detail"),
        ("photo.jpg style.jpg --seed 12345678901234567890123", 2, "seed"),
        ("photo.jpg style.jpg --threads 0", 2, "threads"),
        ("photo.jpg style.jpg --strenght 1", 2, "--strength"),
        ("photo.jpg style.jpg --device cuda:99", 2, "cuda:99 is not available"),
        ("photo.jpg style.jpg --shard 3/2", 2, "--shard"),
        ("photo.jpg style.jpg -o out.xyz", 2, "out.xyz"),
        ("photos style.jpg -o out.jpg", 2, "expected a directory"),
        ("photo.jpg style.jpg --config text.jpg", 2, "key: value"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, exit_code, message):
    Path("text.jpg").write_text("not an image")
    before = list_files(".")
    assert_one_line(cli(f"stylize {arguments}", exit_code=None), exit_code, message)
    assert list_files(".") == before


def test_directories_are_mirrored_and_a_corrupt_file_fails_only_its_jobs(cli):
    Path("photos/trip").mkdir()
    Path("photos/rocket.jpg").rename("photos/trip/rocket.jpg")
    for name in ("broken.jpg", ".hidden.jpg", "notes.txt"):
        Path("photos", name).write_text("x")
    result = cli("stylize photos styles -o out/", exit_code=1)
    assert result.stderr.count("broken.jpg") == 1
    expected = [f"{c}__{s}.jpg" for c in ("coffee", "trip/rocket") for s in ("cafe_terrace", "pere_tanguy")]
    assert list_files("out") == expected
    assert result.stdout.split() == [f"out/{name}" for name in expected]


def test_a_batch_stops_before_replacing_anything(cli):
    Path("rocket__style.jpg").write_text("user")
    assert_one_line(cli("stylize photos style.jpg", exit_code=None), 1, "--skip-existing", "--overwrite")
    assert not Path("coffee__style.jpg").exists()
    lines = cli("stylize photos style.jpg --skip-existing --json", exit_code=1).stdout.splitlines()
    statuses = {record["content"]: record["status"] for record in map(json.loads, lines)}
    assert statuses == {"photos/coffee.jpg": "written", "photos/rocket.jpg": "failed"}
    assert Path("rocket__style.jpg").read_text() == "user"
    cli("stylize photos style.jpg --overwrite")
    assert Image.open("rocket__style.jpg").size == (96, 64)
    lines = cli("stylize photos style.jpg --skip-existing --json").stdout.splitlines()
    statuses = {record["output"]: record["status"] for record in map(json.loads, lines)}
    assert statuses == {"coffee__style.jpg": "skipped", "rocket__style.jpg": "skipped"}


@pytest.mark.parametrize("output", ["photos/", "photos/out/"])
def test_a_rerun_does_not_stylize_earlier_outputs(cli, output):
    cli(f"stylize photos style.jpg -o {output}")
    assert cli(f"stylize photos style.jpg -o {output} --skip-existing").stdout == ""
    assert len(list_files("photos")) == 4


def test_two_inputs_never_share_an_output(cli):
    shutil.copy("photo.jpg", "Coffee.jpg")
    pillow_heif.from_pillow(load_example("rocket")).save("photos/coffee.heic")
    assert (
        len({name.lower() for name in cli("stylize photos Coffee.jpg style.jpg -o out/").stdout.split()}) == 4
    )


def add_content_images(count):
    for number in range(count):
        load_example("rocket", (16, 16)).save(f"photos/IMG_{number}.jpg")


@pytest.mark.parametrize("shards", [("0/2", "1/2"), ("1/2", "2/2")])
def test_shards_cover_the_job_once(cli, shards):
    add_content_images(4)
    first, second = (
        cli("stylize photos photo.jpg style.jpg -o out/ --shard", shard).stdout.split() for shard in shards
    )
    assert first and second and sorted(first + second) == [f"out/{name}" for name in list_files("out")]
    assert len(first + second) == 7


def test_each_torchrun_rank_runs_its_shard(cli, monkeypatch):
    add_content_images(4)
    shard_output = cli("stylize photos style.jpg --shard 1/2").stdout
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert len(cli("stylize photos style.jpg -o all/").stdout.split()) == 6
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    assert (
        cli("stylize photos style.jpg --overwrite").stdout == shard_output
        and 0 < len(shard_output.split()) < 6
    )


def test_pipes_give_the_same_bytes(cli):
    cli("stylize photo.jpg style.jpg -o out.jpg")
    assert (
        cli("stylize - style.jpg", stdin=Path("photo.jpg").read_bytes()).stdout_bytes
        == Path("out.jpg").read_bytes()
    )
    assert Image.open(io.BytesIO(cli("stylize photo.jpg style.jpg -o -").stdout_bytes)).format == "JPEG"


@pytest.mark.parametrize(("arguments", "name"), [("- style.jpg", "CONTENT"), ("photo.jpg -", "STYLE")])
def test_invalid_bytes_on_standard_input_name_their_argument(cli, arguments, name):
    assert_one_line(
        cli(f"stylize {arguments} -o out.png", stdin=b"junk", exit_code=None), 1, f"standard input ({name})"
    )


def test_transparency_survives_a_misleading_suffix(cli):
    logo = load_example("rocket")
    logo.putalpha(128)
    logo.save("logo.jpg", "PNG")
    assert cli("stylize logo.jpg style.jpg").stdout == "logo__style.png\n"
    assert Image.open("logo__style.png").getchannel("A").getextrema() == (128, 128)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "tif"])
def test_outputs_omit_input_metadata(cli, suffix):
    exif = Image.Exif()
    exif[271], exif[34853] = "SecretCamera", {1: "N"}
    load_example("rocket").save("tagged.jpg", exif=exif, xmp=b"SecretPlace", comment="SecretNote")
    cli(f"stylize tagged.jpg style.jpg --strength 0 -o out.{suffix}")
    assert b"Secret" not in Path(f"out.{suffix}").read_bytes()
    assert 34853 not in Image.open(f"out.{suffix}").getexif()


def test_yaml_keys_match_flags_and_flags_take_precedence(cli):
    Path("look.yaml").write_text(
        "stylize:\n  strength: 0.5\n  keep_color: yes\n  blend: [[photo.jpg, 0.2]]\n  size: 9\n"
    )
    cli("stylize photo.jpg style.jpg --config look.yaml --size 40 -o a.png")
    cli("stylize photo.jpg style.jpg --strength 0.5 --keep-color --blend photo.jpg 0.2 --size 40 -o b.png")
    assert measure_distance("a.png", "b.png") == 0 and Image.open("a.png").height == 40


@pytest.mark.parametrize(("control", "value"), [("detail", 0.9), ("seed", 5)])
def test_a_control_is_the_same_as_a_flag_in_yaml_and_in_python(cli, stylizer, control, value):
    Path("look.yaml").write_text(f"stylize:\n  {control}: {value}\n")
    for name, options in {"plain": "", "flag": f"--{control} {value}", "yaml": "--config look.yaml"}.items():
        cli(f"stylize photo.jpg style.jpg --device cpu {options} -o {name}.png")
    assert Path("flag.png").read_bytes() == Path("yaml.png").read_bytes()
    assert measure_distance("flag.png", stylizer.stylize("photo.jpg", "style.jpg", **{control: value})) == 0
    assert measure_distance("flag.png", "plain.png") > 1


def test_the_number_of_threads_changes_no_file(cli):
    for threads in (1, 3):
        cli(f"stylize photos styles --device cpu --threads {threads} -o {threads}/")
    assert len(list_files("1")) == 4
    assert all(Path("1", name).read_bytes() == Path("3", name).read_bytes() for name in list_files("1"))
