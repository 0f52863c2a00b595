"""ONNX export is slow, so only the smallest model is exported. The other tests use the bundled graphs."""

import errno
import json
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
import torch
from conftest import EXAMPLES, assert_one_line, load_example, measure_distance
from PIL import Image

import stylekit
from stylekit import Stylizer
from stylekit.models.manifest import EXPORT_VERSION, MANIFEST
from stylekit.models.spec import BUNDLED_DIRECTORY

SINGLE_STYLE_RUN = Path(__file__).parents[1] / "fixtures" / "format-2" / "cbam"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Exports in a subprocess, to capture anything that the exporter's libraries print."""
    directory = tmp_path_factory.mktemp("export") / "new"
    command = [sys.executable, "-m", "stylekit", "export", "--model", SINGLE_STYLE_RUN, "-o", directory]
    return directory, subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def export_copy(cli):
    return Path(shutil.copytree(BUNDLED_DIRECTORY, "export", ignore=shutil.ignore_patterns("*.safetensors")))


def test_export_prints_only_its_paths(exported):
    directory, process = exported
    assert (process.returncode, process.stderr) == (0, "")
    assert sorted(map(Path, process.stdout.splitlines())) == sorted(directory.iterdir())
    assert {path.stem for path in directory.iterdir()} == {
        "extract_patches",
        "stylize",
        "upscale",
        "stylekit",
    }


def test_graphs_contain_no_local_paths(exported):
    local_paths = [str(Path(module.__file__).parent) for module in (stylekit, torch)] + [
        "site-packages",
        "stages.py",
    ]
    for path in [*exported[0].iterdir(), *BUNDLED_DIRECTORY.glob("*.onnx")]:
        assert not [local_path for local_path in local_paths if local_path.encode() in path.read_bytes()], (
            path
        )


@pytest.mark.parametrize(
    ("size", "controls"),
    [
        ((5, 3), {}),
        ((131, 90), {"mask": Image.linear_gradient("L").resize((131, 90))}),
        ((150, 200), {"stroke": 2}),  # Upscaled, so that the other two graphs run.
    ],
)
def test_export_matches_its_model(exported, size, controls):
    models, content = (exported[0], SINGLE_STYLE_RUN), load_example("coffee", size)
    assert (
        measure_distance(
            *(Stylizer(model, "cpu", precision="fp32").stylize(content, **controls) for model in models)
        )
        < 0.5
    )


def test_version_1_export_matches_its_model():
    fixtures, content, style = (
        SINGLE_STYLE_RUN.parents[1],
        load_example("coffee", (150, 100)),
        load_example("night_cafe"),
    )
    actual, expected = (
        Stylizer(fixtures / name, "cpu", precision="fp32").stylize(content, style, size=300)
        for name in ("export-1", "format-4/coco")
    )
    assert measure_distance(actual, expected) < 2


def test_single_style_export_is_accepted_as_style(cli, exported):
    cli("stylize photo.jpg -o a.png", exported[0])
    assert (
        measure_distance("a.png", Stylizer(SINGLE_STYLE_RUN, "cpu", precision="fp32").stylize("photo.jpg"))
        < 0.5
    )


def test_export_is_accepted_as_model(cli, export_copy, stylizer):
    cli("stylize photo.jpg style.jpg -o a.png --model export")
    assert measure_distance("a.png", stylizer.stylize("photo.jpg", "style.jpg")) == 0


def test_the_bundled_model_is_exported_as_a_copy(cli, stylizer):
    assert sorted(map(Path, cli("export -o export").stdout.split())) == sorted(Path("export").iterdir())
    assert (
        measure_distance(
            Stylizer("export").stylize("photo.jpg", "style.jpg"), stylizer.stylize("photo.jpg", "style.jpg")
        )
        == 0
    )


def test_full_disk_leaves_the_previous_export_intact(cli, export_copy, monkeypatch):
    def fail_on_third_file(_):
        if next(call_count) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    call_count, before = count(1), {path: path.read_bytes() for path in export_copy.iterdir()}
    monkeypatch.setattr("stylekit.models.export._trace_graph", lambda *_: b"graph")
    monkeypatch.setattr(os, "fsync", fail_on_third_file)
    assert_one_line(cli("export -o export --model", SINGLE_STYLE_RUN, exit_code=None), 1, "No space left")
    assert {path: path.read_bytes() for path in export_copy.iterdir()} == before


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def zero_middle_bytes(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 64] = bytes(64)
    path.write_bytes(data)


def replace_with_other_graph(path):
    shutil.copy(path.with_name("extract_patches.onnx"), path)


@pytest.mark.parametrize("damage", [Path.unlink, truncate_file, zero_middle_bytes, replace_with_other_graph])
@pytest.mark.parametrize("name", ["encode_style.onnx", "stylize.onnx", "upscale.onnx", MANIFEST])
def test_damaged_export_is_reported(cli, export_copy, name, damage):
    damage(export_copy / name)
    assert_one_line(cli("stylize photos styles -o out/ --model export", exit_code=None), 1, "export")
    assert not list(Path("out").glob("*"))


@pytest.mark.parametrize("keeps_fields", [True, False])
def test_newer_export_version_is_rejected(cli, export_copy, keeps_fields):
    fields = json.loads((export_copy / MANIFEST).read_text()) if keeps_fields else {}
    (export_copy / MANIFEST).write_text(json.dumps(fields | {"version": EXPORT_VERSION + 1}))
    assert_one_line(cli("stylize photo.jpg style.jpg --model export", exit_code=None), 1, "newer stylekit")


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        ("export --model export -o again/", 2, "is an export already"),
        ("export --model run -o run/", 2, "expected a separate directory"),
        ("export --model photo.jpg -o again/", 1, "photo.jpg"),
        ("export --model run -o photo.jpg", 1, "photo.jpg"),
        ("stylize photo.jpg style.jpg --model export --precision bf16", 2, "is an export"),
    ],
)
def test_invalid_command_is_rejected_and_writes_nothing(cli, export_copy, command, exit_code, message):
    shutil.copytree(SINGLE_STYLE_RUN, "run")
    before = set(Path().rglob("*"))
    assert_one_line(cli(command, exit_code=None), exit_code, message)
    assert set(Path().rglob("*")) == before


def test_onnx_example_matches_stylekit(stylizer, tmp_path):
    content, style, output = EXAMPLES / "coffee.jpg", EXAMPLES / "night_cafe.jpg", tmp_path / "out.png"
    block_imports = "import runpy, sys; sys.modules.update(stylekit=None, torch=None); del sys.argv[0]; "
    command = [
        sys.executable,
        "-c",
        block_imports + "runpy.run_path(sys.argv[0])",
        EXAMPLES / "paint_with_onnx.py",
    ]
    subprocess.run([*command, BUNDLED_DIRECTORY, content, style, output], check=True)
    # Rounding changes the choice of a few patches. Another seed changes many more.
    same_seed, other_seed = (
        measure_distance(output, stylizer.stylize(content, style, size=512, seed=seed)) for seed in (0, 1)
    )
    assert same_seed < min(2, other_seed / 3)
