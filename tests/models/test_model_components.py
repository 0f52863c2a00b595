"""VGG, CBAM, losses, model files and checkpoint conversion."""

import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
from conftest import assert_one_line
from torch import nn
from torchvision.models.vgg import cfgs, make_layers
from torchvision.transforms.functional import normalize

from stylekit import efdm
from stylekit.errors import ModelError
from stylekit.models import serialization
from stylekit.models.attention import CBAM
from stylekit.models.pretrained import load_pretrained
from stylekit.models.vgg import IMAGENET_MEAN, IMAGENET_STD, VGG
from stylekit.ops import losses


def test_vgg_matches_torchvision_and_normalization_only_rescales(vgg_file):
    reference = make_layers(cfgs["D"])
    reference.load_state_dict(
        {k.removeprefix("features."): v for k, v in safetensors.torch.load_file(vgg_file).items()}
    )
    image = torch.rand(1, 3, 48, 64)
    raw, scaled = (
        load_pretrained(VGG("vgg16", ["relu4_1"]), vgg_file, n)(image)["relu4_1"] for n in (False, True)
    )
    torch.testing.assert_close(
        raw, reference[:19](normalize(image, IMAGENET_MEAN, IMAGENET_STD)), atol=2e-3, rtol=0
    )
    gain = scaled.sum((2, 3), keepdim=True) / raw.sum((2, 3), keepdim=True).clamp_min(1e-6)
    torch.testing.assert_close(scaled, raw * gain, atol=5e-3, rtol=0)


def test_gram_matches_einsum_in_value_and_gradient():
    x, upstream = torch.randn(2, 3, 4, 5, requires_grad=True), torch.randn(2, 3, 3)
    results = losses.compute_gram(x), torch.einsum("nchw,ndhw->ncd", x, x) / 20
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream)[0] for y in results))


def test_distribution_loss_gradient_points_to_the_style():
    x, style = torch.tensor([[[[2.0, 1]]]], requires_grad=True), torch.tensor([[[[0.0, 5]]]])
    losses.distribution_loss(x, style).backward()
    assert x.grad.flatten().tolist() == [-3, 1]


def test_grid_loss_penalizes_stripes_but_not_gradients():
    slope = torch.linspace(0, 1, 33).expand(1, 3, 33, 33)
    assert losses.grid_loss(slope) < 1e-6
    assert losses.grid_loss(slope + 0.06 * (torch.arange(33) % 2)).item() == pytest.approx(0.01)


def test_cbam_matches_the_paper_formula():
    block, x = CBAM(32), torch.randn(2, 32, 9, 9)
    mlp = block.channel.mlp
    gated = x * (mlp(x.mean((2, 3))) + mlp(x.amax((2, 3)))).sigmoid()[..., None, None]
    expected = gated * block.spatial.conv(torch.stack([gated.mean(1), gated.amax(1)], 1)).sigmoid()
    torch.testing.assert_close(block(x), expected)
    assert mlp[0].out_features == 2 and block.spatial.conv.kernel_size == (7, 7)


def test_bundled_model_is_under_8_mb():
    assert serialization.BUNDLED_PATH.stat().st_size < 8e6


def test_newer_or_truncated_model_file_is_rejected(tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    with monkeypatch.context() as patch:
        network = serialization.load_model()
        patch.setattr(serialization, "FORMAT_VERSION", 99)
        serialization.save_model(network, path)
    with pytest.raises(ModelError, match="newer stylekit"):
        serialization.load_model(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match="not a valid"):
        serialization.load_model(path)


def build_official_network(widths, resampling_layer, in_channels, input_layers=()):
    """A network in the layout of the official checkpoints."""
    layers = [*input_layers]
    for width in widths:
        if width is None:
            layers.append(resampling_layer)
        else:
            layers += [nn.ReflectionPad2d(1), convolution := nn.Conv2d(in_channels, width, 3), nn.ReLU()]
            nn.init.kaiming_normal_(convolution.weight)
            in_channels = width
    return nn.Sequential(*layers)


@torch.no_grad()
def test_converted_checkpoints_match_the_official_network(cli):
    torch.manual_seed(0)
    stages = [64, 64, None, 128, 128, None, 256, 256, 256, 256, None, 512, 512]
    vgg = build_official_network(stages, nn.MaxPool2d(2, ceil_mode=True), 3, [nn.Conv2d(3, 3, 1)])
    decoder = build_official_network(
        [256, None, 256, 256, 256, 128, None, 128, 64, None, 64, 3], nn.Upsample(scale_factor=2), 512
    )[:-1]
    torch.save(vgg.state_dict(), "vgg.pth")
    torch.save(decoder.state_dict(), "decoder.pth")
    assert cli("convert decoder.pth vgg.pth -o m.safetensors").stdout == "m.safetensors\n"

    network, (content, style) = serialization.load_model("m.safetensors"), torch.rand(2, 1, 3, 40, 48)
    torch.testing.assert_close(network.encoder(content)["relu4_1"], vgg[:31](content), atol=1e-3, rtol=0)
    matched = efdm(vgg[:31](content), vgg[:31](style))  # Shared, because rounding could swap two close ranks.
    torch.testing.assert_close(network.decode(matched), decoder(matched), atol=1e-3, rtol=0)
    assert_one_line(cli("convert vgg.pth decoder.pth -o m.safetensors", exit_code=None), 1, "decoder first")


def test_convert_runs_no_pickled_code(cli):
    class Code:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"1.weight": Code()}, "decoder.pth")
    assert_one_line(
        cli("convert decoder.pth decoder.pth -o m.safetensors", exit_code=None),
        1,
        "not a weights-only state dict",
    )
    assert not Path("ran").exists()
