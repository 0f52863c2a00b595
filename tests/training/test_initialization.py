"""A run's model config and initial weights, when it resumes or starts from an existing model."""

import shutil
from pathlib import Path

import pytest
import yaml
from conftest import EXAMPLES, assert_one_line, measure_distance
from helpers.training import (
    FIXTURE_DIRECTORY,
    SMALL_DATA_FLAGS,
    are_weights_equal,
    edit_checkpoint_header,
    load_run_weights,
)
from msgspec.structs import replace

from stylekit.config.loading import load_config
from stylekit.config.schema import ModelConfig
from stylekit.models.serialization import BUNDLED_PATH, load_model
from stylekit.training.initialization import inherit_model_config

# A user's `model` section from the time of format 2.
OLD_MODEL_KEYS = {
    "palette": True,
    "recolour": True,
    "collage": True,
    "hidden": [16, 32, 128],
    "samples": 1024,
}
LOSSES = {"gram_root": 2.5, "distribution_root": 1, "correlation": 1.4, "structure": 0.6}
UNIVERSAL_LOSSES = {"reconstruction": 1, "distillation": 1}
ZERO_LR = "--set optimizer.lr=0 --set optimizer.muon_lr=0"


@pytest.fixture
def train(cli, vgg_file):
    def run_training(flags, model=OLD_MODEL_KEYS, exit_code=0, **losses):
        Path("user.yaml").write_text(yaml.safe_dump({"model": model, "loss": {"weights": LOSSES | losses}}))
        command = f"train {SMALL_DATA_FLAGS} --style styles --steps 1 -o run --vgg {vgg_file}"
        return cli(f"{command} --config user.yaml {flags}", exit_code=exit_code)

    return run_training


def test_only_unstated_model_keys_are_inherited():
    parent = ModelConfig("universal", matcher="adain", cbam=False)
    config = load_config(None, {"model.matcher": "efdm"})  # Stated, although it is the default.
    assert inherit_model_config(config, parent).model == replace(parent, matcher="efdm")
    assert inherit_model_config(config, None).model == ModelConfig()


@pytest.mark.parametrize(
    ("stated", "expected"), [({}, "painter"), ({"architecture": "universal"}, "universal")]
)
def test_a_new_run_takes_its_architecture_from_that_key_alone(train, stated, expected):
    train("", OLD_MODEL_KEYS | stated)
    assert load_model("run").config.architecture == expected


def test_widening_the_initial_model_preserves_its_output(train, cli):
    train(f"--init default {ZERO_LR}")
    assert load_model("run").config.hidden == (16, 32, 128) != load_model().config.hidden
    assert "resuming" in train(f"--init default {ZERO_LR}").stderr
    cli("stylize photo.jpg style.jpg --precision fp32 -o before.png --model", BUNDLED_PATH)
    cli("stylize photo.jpg style.jpg --precision fp32 --model run -o after.png")
    assert measure_distance("before.png", "after.png") < 1


@pytest.mark.parametrize("term", UNIVERSAL_LOSSES)
def test_a_loss_term_of_another_architecture_is_rejected(train, term):
    result = train("--init default", exit_code=2, **{term: 1})
    assert_one_line(result, 2, f"loss.weights.{term}", "remove it")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("version", "config"),
    [(1, "user.yaml"), (1, "coco.yaml"), (2, "user.yaml"), (2, "finetune.yaml"), (3, "finetune.yaml")],
)
def test_a_run_inherits_the_config_of_an_older_initial_model(train, version, config):
    shutil.copytree(model := FIXTURE_DIRECTORY / f"format-{version}/coco", "initial")
    flags = f"--config {config} --init initial {ZERO_LR}"
    train(flags, {}, **UNIVERSAL_LOSSES)
    assert load_model("run").config == load_model(model).config
    assert are_weights_equal(load_run_weights(model), load_run_weights("run"))
    shutil.rmtree("initial")
    assert "resuming" in train(flags, {}, **UNIVERSAL_LOSSES).stderr


def test_a_resumed_run_inherits_from_its_checkpoint_and_not_from_train_init(cli, vgg_file):
    shutil.copytree(FIXTURE_DIRECTORY / "format-2/coco", "run")
    shutil.copytree(EXAMPLES, "examples")
    settings = yaml.safe_load(Path("run/config.yaml").read_text())
    del settings["model"]["architecture"]
    settings["train"]["init"] = "default"  # The bundled model was a `universal` one in format 2.
    edit_checkpoint_header(lambda header: header["config"]["train"].update(init="default"))
    Path("user.yaml").write_text(yaml.safe_dump(settings))
    assert "resuming" in cli(f"train --config user.yaml -o run --vgg {vgg_file}").stderr
    result = cli(f"train --content photos --style styles -o run --vgg {vgg_file}", exit_code=1)
    assert_one_line(result, 1, "different run", f"--config {Path('run/config.yaml')}")
