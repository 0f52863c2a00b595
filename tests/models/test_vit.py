"""The ViT of the `semantic` and `painted` losses."""

import safetensors.torch
import torch
from conftest import assert_one_line

from stylekit.models.vit import PROBE_PATH, load_vit


def test_tokens_ignore_brightness_and_match_the_probe(vit_file):
    vit, image = load_vit(vit_file), torch.rand(1, 3, 70, 100, generator=torch.Generator().manual_seed(0))
    tokens = vit(image, 0.5)
    assert tokens.shape == (1, 3, 3 * 4, 384)
    assert safetensors.torch.load_file(PROBE_PATH)["weight"].shape == (3, 385)
    torch.testing.assert_close(vit(image + 0.2, 0.5), tokens, atol=1e-3, rtol=0)


def test_each_published_tensor_reaches_its_layer(vit_file):
    published, block = safetensors.torch.load_file(vit_file), load_vit(vit_file).blocks[8]
    assert torch.equal(block.self_attention.in_proj_weight, published["blocks.8.attn.qkv.weight"])
    assert torch.equal(block.ln_2.bias, published["blocks.8.norm2.bias"])
    assert torch.equal(block.mlp[3].weight, published["blocks.8.mlp.fc2.weight"])


def test_another_network_as_vit_is_reported(cli, vgg_file):
    command = f"train --content photos --style styles -o run --vgg {vgg_file} --vit {vgg_file}"
    assert_one_line(cli(command, exit_code=None), 1, "ViT-S/16")
