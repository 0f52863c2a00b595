import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers.training import are_weights_equal, build_train_command, call_at_step, load_run_weights

from stylekit.config.loading import load_config
from stylekit.config.schema import OptimizerConfig
from stylekit.models.registry import build_network
from stylekit.training.optimizers import Muon, compute_lr_factor, select_muon_parameters
from stylekit.training.trainer import Trainer

STEM, HIDDEN_KERNEL = "network.encoder.0.weight", "network.encoder.1.1.weight"


def read_muon_parameter_names(run):
    state = safetensors.torch.load(Path(run, "checkpoint.safetensors").read_bytes())
    return {key.split("/")[1] for key in state if key.endswith("/average")}


def test_pixel_layers_are_trained_by_adam(cli, vgg_file):
    cli(build_train_command(vgg_file, "--steps 1 -o run"))
    names = read_muon_parameter_names("run")
    assert HIDDEN_KERNEL in names and not names & {STEM, "network.head.weight"}


@pytest.mark.parametrize("architecture", ["painter", "universal", "cbam", "efdm"])
def test_every_architecture_declares_its_pixel_layers(architecture):
    network = build_network(load_config(None, {"model.architecture": architecture}).model)
    trained = [weight for weight in select_muon_parameters(network) if weight.requires_grad]
    assert trained and all(min(weight.shape[:2]) > 6 for weight in trained)


def test_a_resumed_parameter_keeps_its_optimizer(cli, vgg_file, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("stylekit.models.painter.networks.PainterNetwork.pixel_layers", ["head", "finish"])
        cli(build_train_command(vgg_file, "--steps 4 -o complete"))
        call_at_step(patch, 2, lambda _: sys.exit(1))
        cli(build_train_command(vgg_file, "--steps 4 -o interrupted --set train.save_every=2"), exit_code=1)
    assert STEM in read_muon_parameter_names("interrupted")
    assert "at step 2" in cli(build_train_command(vgg_file, "--steps 4 -o interrupted")).stderr
    assert are_weights_equal(load_run_weights("complete"), load_run_weights("interrupted"))


def compute_polar_factor(matrix):
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left @ right


@pytest.mark.parametrize("gradient_scale", [1e-3, 1e3])
@pytest.mark.parametrize(("shape", "gain"), [((16, 8, 3, 3), 1), ((64, 16, 1, 1), 2)])
def test_muon_steps_along_the_orthogonalized_gradient(shape, gain, gradient_scale):
    torch.manual_seed(0)
    weight = torch.zeros(shape, requires_grad=True)
    weight.grad = gradient_scale * torch.randn(shape)
    Muon([weight], lr=0.1).step()
    update = -weight.detach().flatten(1) / (0.1 * gain)
    # Five Newton-Schulz iterations bring the singular values to about 0.68..1.2, and keep the vectors.
    singular_values = torch.linalg.svdvals(update)
    assert singular_values.min() > 0.65 and singular_values.max() < 1.25
    expected = compute_polar_factor(weight.grad.flatten(1))
    torch.testing.assert_close(compute_polar_factor(update), expected, atol=1e-4, rtol=0)


def test_muon_uses_nesterov_momentum():
    torch.manual_seed(0)
    weight, (first, second) = torch.zeros(16, 32, requires_grad=True), torch.randn(2, 16, 32)
    optimizer = Muon([weight], lr=0.1)
    for gradient in (first, second):
        weight.detach().zero_()
        weight.grad = gradient
        optimizer.step()
    expected = compute_polar_factor(second + 0.95 * (second + 0.95 * first))
    torch.testing.assert_close(compute_polar_factor(-weight.detach()), expected, atol=1e-4, rtol=0)


def test_muon_decays_only_weights_that_have_a_gradient():
    used, unused = (torch.ones(16, 16, requires_grad=True) for _ in range(2))
    used.grad = torch.zeros(16, 16)
    Muon([used, unused], lr=0.5).step()
    torch.testing.assert_close(used, torch.full((16, 16), 0.99))
    assert torch.equal(unused, torch.ones(16, 16))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 1, 1, 1, 1, 1]),
        ({"warmup": 3}, [1 / 4, 2 / 4, 3 / 4, 1, 1, 1]),
        ({"cooldown": 0.5}, [1, 1, 1, 1, 2 / 3, 1 / 3]),
        ({"inverse_decay": 1}, [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5, 1 / 6]),
        ({"warmup": 1, "cooldown": 1}, [1 / 2, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
    ],
)
def test_the_lr_factor_follows_the_schedule(settings, expected):
    factors = [compute_lr_factor(step, 6, OptimizerConfig(**settings)) for step in range(6)]
    assert factors == pytest.approx(expected)


def test_the_scheduler_sets_the_lr_of_both_optimizers(cli, vgg_file, monkeypatch):
    rates = []
    call_at_step(
        monkeypatch,
        2,
        lambda trainer: rates.extend(member.param_groups[0]["lr"] for member in trainer.optimizer.optimizers),
    )
    cli(build_train_command(vgg_file, "--steps 3 --set optimizer.warmup=3 --set optimizer.cooldown=0"))
    assert rates == pytest.approx([0.75 * 1e-3, 0.75 * 2e-3])


@pytest.mark.filterwarnings("error:Detected call of")
@pytest.mark.parametrize("clip", [0, 1])
@pytest.mark.parametrize("overflowing", [HIDDEN_KERNEL, "network.head.bias"])
def test_an_overflow_in_one_optimizer_skips_the_whole_step(vgg_file, overflowing, clip):
    torch.manual_seed(0)
    config = load_config("coco", {"vgg": vgg_file, "precision": "fp32", "optimizer.clip": clip})
    trainer = Trainer(build_network(config.model), config, torch.device("cpu"))
    trainer.scaler = torch.amp.GradScaler("cpu", init_scale=4)
    objective, images = trainer.objective, torch.rand(1, 3, 32, 32)
    batch = objective.extract_features(images), objective.extract_features(images.flip(1))
    before = {key: value.clone() for key, value in objective.network.state_dict().items()}
    with objective.get_parameter(overflowing).register_hook(lambda gradient: gradient + torch.inf):
        trainer.train_step(*batch)
    assert are_weights_equal(before, objective.network.state_dict()) and trainer.scaler.get_scale() == 2
    trainer.train_step(*batch)
    assert not are_weights_equal(before, objective.network.state_dict())
