from pathlib import Path

import lpips
import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import load_example
from PIL import ImageFilter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from stylekit.evaluation.metrics import Scorer, compute_psnr, compute_ssim
from stylekit.models.pretrained import read_weights
from stylekit.ops.conversion import to_tensor

CONTENT = load_example("chelsea")


@pytest.mark.parametrize("other", [CONTENT.filter(ImageFilter.BLUR), load_example("rocket")])
def test_psnr_and_ssim_agree_with_scikit_image(other):
    arrays, tensors = (np.array(CONTENT), np.array(other)), (to_tensor(CONTENT), to_tensor(other))
    assert compute_psnr(*tensors) == pytest.approx(peak_signal_noise_ratio(*arrays), abs=1e-4)
    assert compute_ssim(*tensors) == pytest.approx(structural_similarity(*arrays, channel_axis=2), abs=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lpips_agrees_with_its_reference_package(vgg_file, device, monkeypatch):
    from torchvision.models.vgg import cfgs, make_layers

    backbone = torch.nn.ModuleDict({"features": make_layers(cfgs["D"])})
    backbone.load_state_dict(safetensors.torch.load_file(vgg_file))
    monkeypatch.setattr("torchvision.models.vgg16", lambda **_: backbone)
    monkeypatch.setattr(
        torch, "load", lambda path, **_: read_weights(Path(path))
    )  # Its file predates torch 1.6.
    other, scorer = load_example("rocket"), Scorer(torch.device(device), vgg_file)
    expected = lpips.LPIPS(net="vgg", verbose=False)(
        to_tensor(CONTENT), to_tensor(other), normalize=True
    ).item()
    assert scorer.compute_lpips(
        scorer.extract_features(CONTENT), scorer.extract_features(other)
    ) == pytest.approx(expected, rel=1e-3)
