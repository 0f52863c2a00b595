"""The install without torch, simulated by blocking the import of every other dependency."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from conftest import load_example, measure_distance

ROOT = Path(__file__).parents[2]
MINIMAL_REQUIREMENTS = {
    line for line in (ROOT / "requirements-light.txt").read_text().splitlines() if line[0] != "#"
}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
FULL_REQUIREMENTS = {*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["video"]}
MODULE_NAMES = {"opencv-python-headless": "cv2"}


def run_without_torch(command, *arguments, extra_modules=()):
    names = (re.split("[<>=]", line)[0] for line in FULL_REQUIREMENTS - MINIMAL_REQUIREMENTS)
    missing = {MODULE_NAMES.get(name, name).replace("-", "_") for name in names} - set(extra_modules)
    program = f"import sys; sys.modules.update({dict.fromkeys(missing)}); from stylekit.cli import run; run()"
    return subprocess.run(
        [sys.executable, "-c", program, *command.split(), *arguments], capture_output=True, text=True
    )


def test_the_minimal_requirements_are_a_subset_of_the_dependencies():
    assert MINIMAL_REQUIREMENTS < FULL_REQUIREMENTS and not any(
        line.startswith("torch") for line in MINIMAL_REQUIREMENTS
    )


def test_still_images_need_only_the_minimal_requirements(cli):
    load_example("astronaut").convert("L").save("mask.png")
    Path("job.yaml").write_text("stylize: {strength: 0.9, keep_color: true, detail: 0.7, stroke: 2}")
    job = "stylize photos style.jpg --config job.yaml --device cpu --mask mask.png --blend photo.jpg 0.3 -o"
    process = run_without_torch(job, "minimal/")
    assert process.returncode == 0, process.stderr
    cli(job, "full/")
    outputs = sorted(Path("minimal").iterdir())
    assert len(outputs) == 2 and all(measure_distance(path, Path("full", path.name)) == 0 for path in outputs)


@pytest.mark.parametrize(
    ("command", "extra_modules", "package"),
    [
        ("stylize clip.gif style.jpg", (), "opencv-python-headless"),
        ("stylize clip.gif style.jpg -o out.mp4", ("cv2",), "PyAV"),
        ("stylize photos style.jpg --refine 1", (), "torch"),
        ("stylize photos style.jpg --device cuda", (), "torch"),
        ("stylize photos style.jpg --model run/model.safetensors", (), "torch"),
        ("stylize photos run", (), "torch"),
        ("train --content photos --style styles", (), "torch"),
        ("evaluate photos styles", (), "torch"),
        ("export --model model.safetensors -o export/", (), "torch"),
        ("convert a.pth b.pth -o c.safetensors", (), "torch"),
    ],
)
def test_a_missing_package_is_reported_in_one_line(cli, command, extra_modules, package):
    load_example("coffee").save("clip.gif", save_all=True, append_images=[load_example("rocket")])
    Path("run").mkdir()
    Path("run/model.safetensors").touch()
    before = set(Path().rglob("*"))
    process = run_without_torch(command, extra_modules=extra_modules)
    assert process.returncode and len(process.stderr.splitlines()) == 1 and package in process.stderr, (
        process.stderr
    )
    assert set(Path().rglob("*")) == before
