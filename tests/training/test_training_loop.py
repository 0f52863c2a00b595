import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import assert_one_line
from helpers.training import (
    RECIPES,
    SMALL_DATA_FLAGS,
    are_weights_equal,
    build_train_command,
    call_at_step,
    load_run_weights,
)
from PIL import Image

from stylekit.config.loading import load_config
from stylekit.models.serialization import load_model, read_tensors
from stylekit.training.data import TrainingDataset


@pytest.fixture
def build_command(vgg_file, vit_file):
    return lambda recipe, flags: build_train_command(vgg_file, f"--vit {vit_file} {flags}", recipe)


@pytest.mark.parametrize("recipe", RECIPES)
def test_train_then_stylize_then_evaluate(cli, build_command, recipe, vgg_file):
    assert cli(build_command(recipe, "--steps 2 -o run")).stdout == "run/model.safetensors\n"
    assert Path("run/samples/0000002.jpg").exists() and list(Path("run/logs").iterdir())
    style = "run/model.safetensors" if recipe == "cbam" else "style.jpg --model run/model.safetensors"
    assert Image.open(cli(f"stylize photo.jpg {style}").stdout.strip()).size == (96, 64)
    report = json.loads(
        cli(f"evaluate photo.jpg style.jpg --model run --size 32 --json --vgg {vgg_file}").stdout
    )
    assert report["means"][0]["source"] == "run" and report["means"][0]["gram_loss"] > 0
    assert b"photos" not in Path("run/model.safetensors").read_bytes()


def test_the_loss_decreases(cli, build_command, monkeypatch):
    """On one fixed pool, since the loss varies more between images than between steps."""
    pool = "--set train.batch_size=1 --set data.augment_style=off --set train.log_every=8"
    pool += " --set data.crop=64 --set data.content_size=[64,96] --set data.style_size=[64,96]"
    get_pool = TrainingDataset.__getitem__
    monkeypatch.setattr(TrainingDataset, "__getitem__", lambda data, _: get_pool(data, 0))
    log = cli(build_command("coco", f"--steps 24 {pool} --set optimizer.warmup=0")).stderr
    first, _, last = (float(line.split("loss ")[1].split(",")[0]) for line in log.splitlines())
    assert last < 0.9 * first


@pytest.mark.parametrize(
    ("recipe", "stop"), [("coco", signal.SIGTERM), ("cbam", signal.SIGINT), ("efdm", signal.SIGTERM)]
)
def test_a_stopped_run_resumes_to_the_same_weights(cli, build_command, monkeypatch, recipe, stop):
    cli(build_command(recipe, "--steps 6 -o complete"))
    call_at_step(monkeypatch, 2, lambda _: os.kill(os.getpid(), stop))
    stopped = cli(build_command(recipe, "--steps 6 -o interrupted"), exit_code=1)
    assert "saved at step 3" in stopped.stderr
    assert not are_weights_equal(load_run_weights("complete"), load_run_weights("interrupted"))
    assert "resuming" in cli(build_command(recipe, "--steps 6 -o interrupted --set data.workers=1")).stderr
    assert are_weights_equal(load_run_weights("complete"), load_run_weights("interrupted"))


def test_a_run_never_overwrites_another(cli, build_command):
    cli(build_command("coco", "--steps 1 -o run"))
    before = load_run_weights("run")
    assert_one_line(
        cli(build_command("coco", "--steps 1 -o run --set train.seed=1"), exit_code=1), 1, "train.seed was 0"
    )
    Path("run/checkpoint.safetensors").unlink()
    assert_one_line(cli(build_command("coco", "--steps 1 -o run"), exit_code=1), 1, "another run")
    assert are_weights_equal(before, load_run_weights("run"))


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(cli, build_command, monkeypatch):
    call_at_step(monkeypatch, 3, lambda trainer: trainer.objective.network.head.bias.data.fill_(float("nan")))
    result = cli(build_command("coco", "--steps 8 -o run --set train.save_every=2"), exit_code=1)
    assert "finite" in result.stderr
    state, header = read_tensors(Path("run/checkpoint.safetensors"), "checkpoint")
    assert header["step"] == 2 and all(value.isfinite().all() for value in state.values())


def test_a_run_starts_from_an_existing_model(cli, build_command):
    cli(build_command("finetune", "--steps 1 -o run --set optimizer.lr=0 --set optimizer.muon_lr=0"))
    assert are_weights_equal(load_run_weights("run"), load_model().state_dict())
    assert_one_line(cli(build_command("coco", "--init default"), exit_code=2), 2, "the config needs model")


def test_mixed_precision_trains(cli, build_command, device):
    cli(build_command("coco", f"--steps 2 -o run --precision bf16 --device {device}"))
    assert all(
        value.dtype == torch.float32 and value.isfinite().all() for value in load_run_weights("run").values()
    )


def test_corrupt_and_unusual_images_do_not_stop_a_run(cli, build_command):
    Path("photos/broken.jpg").write_bytes(Path("photo.jpg").read_bytes()[:900])
    Image.new("L", (1, 1)).save("photos/build_train_command.png")
    Image.new("CMYK", (5000, 40)).save("photos/wide.jpg")
    result = cli(build_command("coco", "--steps 8 --set train.batch_size=4"))
    assert result.stderr.count("broken.jpg") == 1 and "unreadable files skipped: 1" in result.stderr


def test_a_directory_without_readable_images_is_an_error(cli, build_command):
    for path in Path("photos").iterdir():
        path.write_text("x")
    assert_one_line(cli(build_command("coco", ""), exit_code=1), 1, "none of the 2")


def test_missing_data_reports_a_download_url(cli):
    result = cli("train --config coco.yaml", exit_code=1)
    assert "--content" in result.stderr and "cocodataset.org" in result.stderr
    assert not Path("runs").exists()


def test_a_failed_download_suggests_the_vgg_flag(cli, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    assert_one_line(cli(f"train {SMALL_DATA_FLAGS} {RECIPES['coco']}", exit_code=1), 1, "no network", "--vgg")


def test_a_pool_makes_each_pairing_once(cli):
    data = TrainingDataset(
        load_config("coco", {"data.content": "photos", "data.style": "styles", "data.reuse": 3})
    )
    assert len({(content.start, style.start) for content, style in map(data.get_batch_slices, range(9))}) == 9


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_train_one_model(cli, build_command):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    arguments = [
        sys.executable,
        *launch.split(),
        "-m",
        "stylekit",
        *build_command("coco", "--steps 3 -o two").split(),
    ]
    process = subprocess.run(
        arguments, capture_output=True, text=True, timeout=200, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert process.stdout.count("two/model.safetensors\n") == 1, process.stderr  # Gloo may print there too.
    cli(build_command("coco", "--steps 3 -o one"))
    # Rank 0 samples the same images in both runs, so any difference comes from rank 1's gradient.
    assert (
        load_run_weights("one")["head.weight"] - load_run_weights("two")["head.weight"]
    ).abs().max() > 1e-5


def test_disabling_loss_repaint_requires_the_painter(cli, build_command):
    assert_one_line(
        cli(build_command("cbam", "--set loss.repaint=false"), exit_code=2), 2, "loss.repaint", "painter"
    )
