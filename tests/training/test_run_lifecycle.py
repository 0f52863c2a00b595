"""Run identity, locking, stopping and extending."""

import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from conftest import assert_one_line, load_example
from helpers.training import (
    CHECKPOINT_PATH,
    are_weights_equal,
    build_train_command,
    call_at_step,
    edit_checkpoint_header,
    load_run_weights,
)
from torch.overrides import TorchFunctionMode

from stylekit.models.serialization import load_model, read_header
from stylekit.training.checkpoint import RunDirectory
from stylekit.training.data import TrainingDataset
from stylekit.training.monitor import Monitor
from stylekit.utils.signals import STOP_SIGNALS


@pytest.fixture
def train(cli, vgg_file):
    return lambda flags="", exit_code=0: cli(
        build_train_command(vgg_file, f"--steps 2 -o run -q {flags}"), exit_code=exit_code
    )


def test_changed_images_prevent_resuming(train):
    load_example("rocket").save("styles/plain.bmp")
    train()
    before = load_run_weights("run")
    load_example("coffee").save("styles/plain.bmp")  # The same name and the same size.
    assert_one_line(train(exit_code=1), 1, "different run", "data.style")
    load_example("rocket").save("styles/plain.bmp")
    train()
    shutil.copy("photo.jpg", "photos")
    assert_one_line(train(exit_code=1), 1, "different run", "data.content")
    assert are_weights_equal(before, load_run_weights("run"))


def test_a_changed_initial_model_prevents_resuming(train):
    train("-o first")
    train("-o second --set train.seed=1")
    train("--init first")
    shutil.rmtree("first")
    train("--init first")
    Path("second").rename("first")
    assert_one_line(train("--init first", exit_code=1), 1, "different run", "train.init")


def test_moved_images_allow_resuming(cli, vgg_file):
    def train(content, exit_code=0):
        return cli(
            build_train_command(vgg_file, "--steps 1 -o run").replace(
                "--content photos", f"--content {content}"
            ),
            exit_code=exit_code,
        )

    train("photos")
    shutil.copytree("photos", "moved", copy_function=shutil.copy)
    assert "resuming" in train("moved/").stderr
    edit_checkpoint_header(lambda header: header.pop("inputs"))  # As in older checkpoints.
    assert_one_line(train("styles", exit_code=1), 1, "data.content was")
    assert "resuming" in train(Path("moved").resolve()).stderr


def test_an_extended_run_without_cooldown_equals_a_longer_run(train):
    train("--steps 5 --set optimizer.cooldown=0 -o longer")
    train("--steps 2 --set optimizer.cooldown=0")
    train("--steps 5 --set optimizer.cooldown=0")
    assert are_weights_equal(load_run_weights("longer"), load_run_weights("run"))


def test_extending_a_run_keeps_its_finished_model_and_uses_the_new_schedule(train, monkeypatch):
    schedule = "--set optimizer.warmup=0 --set optimizer.cooldown=1"
    train(schedule)
    finished_weights, rates = load_run_weights("run"), []
    train(schedule)
    assert not list(Path("run").glob("model-*"))
    call_at_step(monkeypatch, 2, lambda trainer: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    train(f"{schedule} --steps 4")
    assert rates == pytest.approx([1e-3 * 2 / 4])
    assert are_weights_equal(finished_weights, load_model("run/model-0000002.safetensors").state_dict())
    assert read_header(Path("run/model.safetensors"), "model")["step"] == 4
    assert not are_weights_equal(finished_weights, load_run_weights("run"))


def test_steps_cannot_decrease_or_increase_with_another_change(train):
    train()
    checkpoint = CHECKPOINT_PATH.read_bytes()
    assert_one_line(train("--steps 1", exit_code=1), 1, "train.steps was 2", "only increase")
    assert_one_line(train("--steps 3 --set train.seed=1", exit_code=1), 1, "train.seed was 0")
    assert CHECKPOINT_PATH.read_bytes() == checkpoint


def test_a_run_inside_its_data_does_not_train_on_its_samples(train):
    train("-o photos/run")
    train("-o photos/run")


def test_a_run_locks_its_directory_until_it_is_killed(train, vgg_file, vit_file):
    flags = f"--vit {vit_file} --steps 100000 -o run --set data.workers=2 --set train.log_every=1"
    arguments = [sys.executable, "-m", "stylekit", *build_train_command(vgg_file, flags).split()]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert any(line.startswith("step 1/") for line in run.stderr)
            assert_one_line(train(exit_code=1), 1, "another run is training")
        finally:
            run.kill()
        run.communicate(timeout=60)
    train()


def test_missing_images_save_and_stop_the_run(train, monkeypatch):
    call_at_step(monkeypatch, 1, lambda _: Path("photos").rename("gone"))
    result = train("--steps 50 --set data.workers=2", exit_code=1)
    assert "none of the 2" in result.stderr and "saved at step" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_stop_signal_saves_the_run(train, monkeypatch, number):
    call_at_step(monkeypatch, 1, lambda _: signal.raise_signal(number))
    assert_one_line(
        train("--steps 50 --set data.workers=2", exit_code=1), 1, "Error: stopped and saved at step 2"
    )


@pytest.mark.skipif(os.name != "posix", reason="needs SIGHUP")
def test_a_run_under_nohup_ignores_sighup(train, monkeypatch):
    call_at_step(monkeypatch, 0, lambda _: signal.raise_signal(signal.SIGHUP))
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        train()
    finally:
        signal.signal(signal.SIGHUP, previous_handler)


def test_ctrl_c_saves_the_run_while_a_loader_thread_is_blocked(train, monkeypatch):
    released = threading.Event()

    def block_loader(*_):
        os.kill(os.getpid(), signal.SIGINT)
        released.wait(60)

    monkeypatch.setattr(TrainingDataset, "__getitem__", block_loader)
    try:
        assert_one_line(train("--steps 100000 --set data.workers=1", exit_code=1), 1, "stopped and saved")
        assert any(thread.name.startswith("loader") for thread in threading.enumerate())
    finally:
        released.set()


def test_a_second_ctrl_c_does_not_wait_for_the_step(train, monkeypatch):
    monkeypatch.setattr("stylekit.utils.signals._DEBOUNCE_SECONDS", -1)
    call_at_step(monkeypatch, 0, lambda _: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert "Aborted" in train(exit_code=1).stderr


def test_a_run_can_restart_with_a_smaller_batch_after_running_out_of_memory(train, monkeypatch):
    with monkeypatch.context() as patch:
        call_at_step(patch, 0, lambda _: torch.empty(1 << 60, dtype=torch.uint8))
        assert_one_line(train(exit_code=1), 1, "out of memory", "train.batch_size")
    train("--set train.batch_size=1")


def test_incomplete_launcher_variables_are_ignored(train, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert train().stdout == "run/model.safetensors\n"


def test_training_restores_the_random_state_and_signal_handlers(train):
    def get_process_state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return torch.get_rng_state().tolist(), random.getstate(), handlers

    torch.manual_seed(123)
    before = get_process_state()
    train("--set data.workers=1")
    assert get_process_state() == before


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of mappings")
def test_resuming_replaces_no_mapped_file(train, monkeypatch):
    """Windows cannot replace a memory-mapped file."""
    replace = Path.replace

    def replace_unless_mapped(source, target):
        if os.path.realpath(target) in Path("/proc/self/maps").read_text():
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    train()
    monkeypatch.setattr(Path, "replace", replace_unless_mapped)
    train()


def test_an_invalid_checkpoint_header_is_reported(train):
    train()
    original = CHECKPOINT_PATH.read_bytes()
    for key, value in {"config": [], "step": "two", "ranks": None}.items():
        CHECKPOINT_PATH.write_bytes(original)
        edit_checkpoint_header(lambda header, fields={key: value}: header.update(fields))
        assert_one_line(train(exit_code=1), 1, "checkpoint.safetensors is damaged")


@pytest.mark.parametrize("path", ["~nouser/x", "loop"])
@pytest.mark.parametrize("flag", ["--content", "--init", "--vgg"])
def test_an_unresolvable_path_is_reported(train, flag, path):
    Path("loop").symlink_to("loop")
    result = train(f"{flag} {path}", exit_code=1)
    assert path in result.stderr.splitlines()[0]


def test_an_output_directory_that_cannot_be_created_is_reported(train):
    Path("loop").symlink_to("loop")
    assert_one_line(train("-o loop/run", exit_code=1), 1, "loop/run")


def test_samples_are_resized_on_the_cpu(tmp_path):
    """Area interpolation on MPS cannot resize 50 pixels to 32."""

    class FakeMPS(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.cpu:
                return torch.zeros_like(args[0], device="cpu")
            assert func is not torch.nn.functional.interpolate or args[0].is_cpu
            return func(*args, **(kwargs or {}))

    contents, style = torch.zeros(2, 3, 32, 32, device="meta"), torch.zeros(1, 3, 50, 70, device="meta")
    monitor = Monitor(RunDirectory(tmp_path), 0, 1, quiet=True)
    with FakeMPS():
        monitor.save_samples(1, contents, style, contents)
    monitor.close()
    assert (tmp_path / "samples/0000001.jpg").exists()
