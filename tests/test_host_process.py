"""The library's side effects on its host process. Each test starts a new process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pillow_heif
import pytest
from conftest import load_example
from PIL import Image

WITHOUT_TORCH = """
import sys
from stylekit.cli import main

for line in sys.argv[1:]:
    try:
        main(["stylize", "--device", "cpu", *line.split()])
    except SystemExit as system_exit:
        assert not system_exit.code, line
    assert "torch" not in sys.modules, line
"""


@pytest.fixture(autouse=True)
def input_files(cli):
    load_example("rocket").save("clip.gif", append_images=[load_example("rocket").rotate(n) for n in (1, 2)])
    pillow_heif.from_pillow(load_example("coffee")).save("photo.heic")
    Image.linear_gradient("L").resize((96, 64)).save("mask.png")


def run_python(*arguments, **options):
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_the_library_changes_no_process_state(vgg_file, vit_file):
    (home := Path("home").resolve()).mkdir()
    # Omits the variables that this process's imports or its parent have set.
    inherited = {
        name: os.environ[name] for name in ("PATH", "PYTHONPATH", "SYSTEMROOT") if name in os.environ
    }
    environment = inherited | {"HOME": str(home), "USERPROFILE": str(home), "OMP_NUM_THREADS": "1"}
    environment["ORT_DISABLE_TELEMETRY"] = "1"  # Even a failing test must send no telemetry.
    changes = json.loads(
        run_python(Path(__file__).parent / "helpers/host_program.py", vgg_file, vit_file, env=environment)
    )
    assert (
        len(changes) == 6 and {operation: changed for operation, changed in changes.items() if changed} == {}
    )
    assert not list(home.iterdir())


def test_onnx_runtime_telemetry_is_disabled_only_during_import():
    """A stub module in the working directory shadows onnxruntime."""
    print_statement = "print(os.environ.get('ORT_DISABLE_TELEMETRY'))"
    Path("onnxruntime.py").write_text(f"import os\nInferenceSession = None\n{print_statement}")
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert run_python(
        "-c", f"import os, stylekit.runtimes.onnx; {print_statement}", env=environment
    ).split() == ["1", "None"]


def test_the_bundled_model_never_imports_torch():
    Path("look.yaml").write_text("stylize: {detail: 0.8}")
    controls = (
        "--strength 0.7 --stroke 2 --seed 3 --keep-color --size 200 --blend photo.jpg 0.3 --mask mask.png "
        "--region mask.png photo.jpg --matcher adain --config look.yaml --precision fp32 --threads 2"
    )
    lines = [
        "photo.heic style.jpg -o a.png",
        f"photos styles -o out/ {controls} --json",
        "clip.gif style.jpg -o a.mp4",
        f"a.mp4 style.jpg -o b.gif {controls}",
    ]
    assert len(run_python("-c", WITHOUT_TORCH, *lines).splitlines()) == 7
