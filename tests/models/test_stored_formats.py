"""Model files and runs of every format version must load and resume."""

import lzma
import shutil

import pytest
import safetensors.torch
import torch
from conftest import EXAMPLES, measure_distance
from helpers.training import FIXTURE_DIRECTORY, are_weights_equal, load_run_weights

from stylekit import Stylizer
from stylekit.config.loading import load_config
from stylekit.io.image.loading import load_image
from stylekit.models.registry import build_network
from stylekit.models.serialization import FORMAT_VERSION, load_model, read_header, save_model
from stylekit.training.checkpoint import RunDirectory
from stylekit.training.data import TrainingDataset, to_batch
from stylekit.training.identity import RunIdentity
from stylekit.training.initialization import inherit_model_config
from stylekit.training.trainer import Trainer

for_each_stored_run = pytest.mark.parametrize(
    "run",
    sorted(path.parent for path in FIXTURE_DIRECTORY.glob("format-*/*/config.yaml")),
    ids=lambda p: f"{p.parent.name}-{p.name}",
)


def stylize_example(model):
    """As scripts/make_fixtures.py does.

    A painter's output is downscaled eightfold, which hides differences in patch choice between CPUs.
    """
    stylizer = Stylizer(model, "cpu", precision="fp32")
    content = load_image(
        EXAMPLES / "coffee.jpg", None if stylizer.runtime.manifest.spec.fixed_working_side else 48
    )
    return stylizer.stylize(content, EXAMPLES / "night_cafe.jpg" if stylizer.takes_style else None, size=48)


def test_the_current_format_has_fixtures():
    assert (FIXTURE_DIRECTORY / f"format-{FORMAT_VERSION}").is_dir()


@for_each_stored_run
def test_a_stored_model_loads_every_weight_and_gives_the_expected_image(run):
    network = load_model(run)
    torch.testing.assert_close(network.state_dict(), load_run_weights(run), atol=0, rtol=0)
    assert measure_distance(stylize_example(run), run / "expected.png") < (
        1 if network.config.architecture == "cbam" else 1.5
    )


@for_each_stored_run
def test_stored_headers_are_migrated(run):
    model_header = read_header(run / "model.safetensors", "model")
    checkpoint_header = read_header(run / "checkpoint.safetensors", "checkpoint")
    is_residual = run == FIXTURE_DIRECTORY / "format-3/coco"
    for settings in (model_header, model_header["config"], checkpoint_header["config"]):
        assert not settings["model"].keys() & {"palette", "recolour", "samples"}
        assert settings["model"].get("residual", False) == is_residual
        if settings["model"]["architecture"] != "cbam":
            assert settings["model"]["revision"] == max(1, int(run.parent.name[7:]) - 4)


@for_each_stored_run
def test_the_expected_image_depends_on_the_stored_weights(run, tmp_path):
    torch.manual_seed(1)
    save_model(build_network(load_model(run).config), tmp_path / "model.safetensors")
    assert measure_distance(stylize_example(tmp_path), run / "expected.png") > 4


@for_each_stored_run
def test_the_command_resumes_and_extends_a_stored_run(run, cli, vgg_file):
    shutil.copytree(run, "run")
    shutil.copytree(EXAMPLES, "examples")
    command = f"train --config run/config.yaml -o run --vgg {vgg_file}"
    assert "resuming run at step 2" in cli(command).stderr and are_weights_equal(
        load_run_weights(run), load_run_weights("run")
    )
    shutil.copytree(run, "run", dirs_exist_ok=True)
    result = cli(f"{command} --steps 3")
    assert "resuming run at step 2" in result.stderr and "step 3/3" in result.stderr
    assert load_run_weights(run).keys() == load_run_weights("run").keys() and not are_weights_equal(
        load_run_weights(run), load_run_weights("run")
    )


@for_each_stored_run
def test_a_stored_checkpoint_restores_the_complete_state(run, vgg_file, monkeypatch):
    monkeypatch.chdir(EXAMPLES.parent)
    directory, config = RunDirectory(run), load_config(str(run / "config.yaml"), {"vgg": vgg_file})
    config = inherit_model_config(config, directory.read_model_config())
    trainer = Trainer(build_network(config.model), config, torch.device("cpu"))
    directory.resume_trainer(trainer, directory.load_checkpoint(RunIdentity(config, ranks=1)))
    torch.testing.assert_close(
        trainer.get_state(), safetensors.torch.load_file(run / "checkpoint.safetensors")
    )
    images = to_batch(TrainingDataset(config)[0].contents, torch.device("cpu"))
    terms = trainer.train_step(*map(trainer.objective.extract_features, (images, images.flip(1))))
    assert trainer.step == 3 and all(value.isfinite() for value in terms.values())


@pytest.mark.parametrize("directory", sorted(FIXTURE_DIRECTORY.glob("format-*")), ids=lambda p: p.name)
def test_a_stored_efdm_model_gives_the_expected_image(directory, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(lzma.decompress((directory / "efdm.safetensors.xz").read_bytes()))
    assert (
        measure_distance(stylize_example(path), directory / "efdm.png") < 2
    )  # Another CPU's rounding may swap two close ranks.
