"""Behavior that needs a real process: forks, signals, closed descriptors and interpreter exit."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import load_example
from PIL import Image

from stylekit.models.serialization import BUNDLED_PATH

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and a shell")

FORKING_SERVER = """
import os, signal, sys
import numpy as np
from stylekit import Stylizer

stylizer = Stylizer(sys.argv[1], "cpu", precision="fp32", threads=2)

def stylize_inputs():
    frames = list(stylizer.stylize_frames(["photo.jpg"] * 2, "style.jpg", size=256))
    return np.array([stylizer.stylize("photo.jpg", "style.jpg", size=256), *frames], float)

expected = stylize_inputs()
for stylizes in (False, True):
    if not (pid := os.fork()):
        signal.alarm(60)  # A deadlocked child is terminated.
        sys.exit(int(stylizes and np.abs(stylize_inputs() - expected).mean() > 1))
    assert os.waitpid(pid, 0)[1] == 0, stylizes
assert np.array_equal(stylize_inputs(), expected)
"""

SIGNAL_DURING_WRITE = """
import os, signal, sys
from stylekit import Stylizer
from stylekit.cli import run

def send_signal(self, frames, **controls):
    yield next(iter(frames))
    os.kill(os.getpid(), signal.Signals[os.environ["SIGNAL_NAME"]])
    yield from frames

Stylizer.stylize_frames = send_signal
run()
"""


@pytest.fixture(autouse=True)
def input_clip(cli):
    load_example("rocket").save(
        "clip.gif", append_images=[load_example("rocket").rotate(n) for n in range(1, 20)]
    )


def run_stylize(arguments):
    argv = ["sh", "-c", f'"$0" -m stylekit stylize --device cpu {arguments}', sys.executable]
    return subprocess.run(argv, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("model", ["default", BUNDLED_PATH], ids=["onnx", "torch"])
def test_a_forked_child_stylizes_and_exits(model):
    argv, environment = [sys.executable, "-c", FORKING_SERVER, model], os.environ | {"OMP_NUM_THREADS": "2"}
    process = subprocess.run(argv, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("arguments", ["clip.gif style.jpg -o out.gif", "photo.jpg styles --sheet out.jpg"])
def test_quiet_leaves_stderr_empty(arguments):
    process = run_stylize(f"{arguments} -q")
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_descriptors_do_not_affect_files(redirection):
    process = run_stylize(f"photos style.jpg -q -o out/ {redirection}")
    assert (process.returncode, process.stderr) == (0, "")
    assert Image.open("out/coffee__style.jpg").size == (96, 64)


@pytest.mark.parametrize("arguments", ["photo.jpg style.jpg -o - >&-", "- style.jpg -o out.png <&-"])
def test_an_image_on_a_closed_descriptor_is_one_error_line(arguments):
    process = run_stylize(arguments)
    assert process.returncode and process.stderr.count("\n") == 1 and "is closed" in process.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    "arguments", ["--version", "--help", "stylize --help", "stylize photo.jpg style.jpg --device cpu"]
)
def test_an_unwritable_stdout_is_one_error_line(arguments, unbuffered):
    with Path("/dev/full").open("w") as stdout:
        process = subprocess.run(
            [sys.executable, "-m", "stylekit", *arguments.split()],
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    assert (process.returncode, process.stderr) == (1, "Error: No space left on device\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, getattr(signal, "SIGHUP", None)])
def test_a_stop_signal_removes_temporary_files(number):
    Path("temporary").mkdir()
    before = set(Path().rglob("*"))
    process = subprocess.run(
        [sys.executable, "-c", SIGNAL_DURING_WRITE, "stylize", "-", "style.jpg", "-o", "out.webm"],
        input=Path("clip.gif").read_bytes(),
        capture_output=True,
        env=os.environ | {"TMPDIR": str(Path("temporary").absolute()), "SIGNAL_NAME": number.name},
    )
    assert (process.returncode, process.stderr.strip()) == (1, b"Aborted!")
    assert set(Path().rglob("*")) == before
