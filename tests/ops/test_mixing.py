import copy

import pytest
import torch
from torch import nn
from torchvision.models import resnet18

from stylekit import EFDMix, StylekitError
from stylekit.ops.matching import MATCHERS
from stylekit.ops.mixing import mix_features


def compute_reference_efdmix(x, partners, own_weights):
    rows = x.flatten(2)
    values, order = rows.sort(stable=True)
    matched = values[partners].gather(2, order.argsort())
    return (rows + (1 - own_weights[:, None, None]) * (matched - rows.detach())).view_as(x)


def compute_reference_mixstyle(x, partners, own_weights):
    mean, std = x.detach().mean((2, 3), keepdim=True), x.detach().std((2, 3), keepdim=True)
    new_mean, new_std = (s[partners].lerp(s, own_weights.view(-1, 1, 1, 1)) for s in (mean, std))
    return (x - mean) / std * new_std + new_mean


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("matcher", "formula"), [("efdm", compute_reference_efdmix), ("adain", compute_reference_mixstyle)]
)
def test_values_and_gradients_are_the_papers(matcher, formula, seed, device):
    torch.manual_seed(seed)
    x = (torch.randn(6, 3, 5 + seed, 7) * 2 + 1).relu().to(device).requires_grad_()
    partners, own_weights, gradient = torch.randint(6, (6,)), torch.rand(6), torch.randn_like(x)
    actual, expected = (
        mix_features(x, partners, own_weights, matcher),
        formula(x, partners, own_weights.to(device)),
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y, x, gradient)[0] for y in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("matcher", MATCHERS)
def test_an_own_weight_of_zero_gives_the_match(matcher):
    x, partners = torch.randn(3, 2, 4, 5), torch.tensor([1, 2, 0])
    torch.testing.assert_close(
        mix_features(x, partners, torch.zeros(3), matcher), MATCHERS[matcher](x, x[partners])
    )


def test_mixing_has_probability_p_and_is_off_in_eval_mode():
    torch.manual_seed(0)
    x, layer = torch.randn(4, 2, 3, 3), EFDMix(p=0.3)
    assert 40 < sum(layer(x) is not x for _ in range(200)) < 80
    assert EFDMix(p=1).eval()(x) is x and not layer.state_dict()


def test_partners_come_from_another_domain():
    torch.manual_seed(0)
    layer = EFDMix(p=1, alpha=1000)  # Always about half and half.
    layer.domains = torch.tensor([0, 0, 0, 0, 1, 0, 1])
    mixed = layer(layer.domains.float().view(-1, 1, 1, 1).expand(-1, 2, 3, 3))
    assert (mixed - 0.5).abs().max() < 0.1


def test_tokens_are_mixed_by_channel():
    x, results = torch.randn(4, 9, 3), []
    for layer, features in ((EFDMix(1, 1, channel_dim=-1), x), (EFDMix(1, 1), x.mT)):
        torch.manual_seed(0)
        results.append(layer(features))
    assert torch.equal(results[0], results[1].mT)


def test_attaching_changes_training_alone_and_can_be_undone(device):
    torch.manual_seed(0)
    plain, x = resnet18().to(device), torch.randn(4, 3, 32, 32, device=device)
    handles = EFDMix(p=1, alpha=1).attach(model := copy.deepcopy(plain), ["layer1", "layer2.0"])
    assert model.state_dict().keys() == plain.state_dict().keys()
    assert torch.equal(model.eval()(x), plain.eval()(x))
    assert not torch.allclose(model.train()(x), plain.train()(x), atol=1e-3)
    for handle in handles:
        handle.remove()
    assert torch.equal(model(x), plain(x))


@pytest.mark.parametrize("matcher", MATCHERS)
def test_it_trains_under_autocast_and_distributed_data_parallel(matcher):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), EFDMix(1, matcher=matcher), nn.Conv2d(4, 4, 1))
    EFDMix(1, matcher=matcher).attach(model, ["2"])
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        parallel = nn.parallel.DistributedDataParallel(model)
        for _ in range(2):
            with torch.autocast("cpu", torch.bfloat16):
                output = parallel(torch.randn(4, 3, 6, 6))
            output.square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert output.dtype == torch.bfloat16
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.parameters())


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: EFDMix(p=2), "p=2"),
        (lambda: EFDMix(matcher="mixstyle"), "adain"),
        (lambda: EFDMix().attach(nn.Sequential(nn.ReLU()), ["layer1"]), "layer1"),
        (lambda: EFDMix()(torch.zeros(2, 3)), "positions"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(invalid_call, message):
    with pytest.raises(StylekitError, match=message):
        invalid_call()


def create_tinted_stripes(directions, tints):
    """The class is the stripes' direction, and the style is a tint that is far easier to see."""
    stripes = (torch.arange(8) % 2 - 0.5).expand(8, 8)
    patterns = torch.stack([stripes, stripes.T])[directions, None]
    colors = torch.tensor([[1.0, 0, -1], [-1, 0, 1]])[tints, :, None, None]
    return 0.5 * patterns + colors + 0.2 * torch.randn(len(directions), 3, 8, 8)


@pytest.mark.parametrize("seed", range(2))
def test_mixing_stops_a_classifier_taking_style_as_a_shortcut(seed):
    def compute_accuracies(p):
        """With the tint correlated with the class, as in training, and then anticorrelated."""
        torch.manual_seed(seed)
        features = nn.Conv2d(3, 8, 1), nn.Conv2d(8, 16, 2), nn.ReLU()
        model = nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2))
        EFDMix(p, alpha=1).attach(model, ["0"])
        optimizer, labels = torch.optim.Adam(model.parameters(), 0.01), torch.arange(32) % 2
        for _ in range(300):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(create_tinted_stripes(labels, labels)), labels).backward()
            optimizer.step()
        predictions = (
            model.eval()(create_tinted_stripes(labels, tints)).argmax(1) for tints in (labels, 1 - labels)
        )
        return [(prediction == labels).float().mean().item() for prediction in predictions]

    assert compute_accuracies(p=0) == [1, 0]
    assert compute_accuracies(p=1) == [1, 1]
