import pytest
import torch

from stylekit.ops.channels import compute_channel_max, compute_channel_mean, shuffle_pixels


@pytest.mark.parametrize("function", [compute_channel_mean, compute_channel_max, shuffle_pixels])
@pytest.mark.parametrize("shape", [(1, 4, 1, 1), (2, 12, 5, 7), (1, 64, 6, 3)])
def test_the_exported_form_is_equivalent(monkeypatch, function, shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = function(x)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    torch.testing.assert_close(function(x), expected)
