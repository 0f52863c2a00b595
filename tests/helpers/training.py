"""Minimal training runs, in the `cli` fixture's working directory."""

import json
from pathlib import Path

import safetensors.torch
import torch
from safetensors import safe_open

from stylekit.training.trainer import Trainer

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
CHECKPOINT_PATH = Path("run/checkpoint.safetensors")
SMALL_DATA_FLAGS = (
    "--content photos --device cpu --precision fp32 --set data.crop=32 --set data.workers=0 "
    "--set data.content_size=[32,64] --set data.style_size=[32,64] --set train.batch_size=2"
)
SMALL_MODEL_FLAGS = "--set model.widths=[16,16,32] --set model.blocks=[1,1,1]"
RECIPES = {
    "coco": f"--config coco.yaml --style styles {SMALL_MODEL_FLAGS} --set data.reuse=2",
    "underpainting": f"--config underpainting.yaml --style styles {SMALL_MODEL_FLAGS} --set data.reuse=2",
    "efdm": "--config efdm.yaml --style styles --set model.encoder=vgg16",
    "cbam": f"--config cbam.yaml --style style.jpg {SMALL_MODEL_FLAGS} --set loss.weights.distribution=1e5",
    "finetune": "--config finetune.yaml --style style.jpg",
}


def build_train_command(vgg_file, flags, recipe="coco"):
    return f"train {SMALL_DATA_FLAGS} {RECIPES[recipe]} --vgg {vgg_file} {flags}"


def load_run_weights(run):
    return safetensors.torch.load_file(f"{run}/model.safetensors")


def are_weights_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def edit_checkpoint_header(edit_header):
    with safe_open(CHECKPOINT_PATH, "pt") as file:
        header = json.loads(file.metadata()["stylekit"])
    edit_header(header)
    state = safetensors.torch.load(CHECKPOINT_PATH.read_bytes())
    CHECKPOINT_PATH.write_bytes(safetensors.torch.save(state, {"stylekit": json.dumps(header)}))


def call_at_step(monkeypatch, step, action):
    train_step = Trainer.train_step

    def run_action_and_step(trainer, *batch):
        if trainer.step == step:
            action(trainer)
        return train_step(trainer, *batch)

    monkeypatch.setattr(Trainer, "train_step", run_action_and_step)
