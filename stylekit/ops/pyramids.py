"""Resampling and frequency separation. Tensors are (N, C, H, W), with sides that the factors divide."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stylekit.utils.devices import DeviceConstant, disable_autocast

_BINOMIAL_KERNEL = DeviceConstant(torch.tensor([[1, 2, 1], [2, 4, 2], [1, 2, 1]]) / 16)
_TAPS = torch.tensor([[-3.0, 22, 128, -22, 3], [3, -22, 128, 22, -3]]) / 128
_UPSAMPLING_KERNEL = DeviceConstant(
    torch.einsum("ij,ay,bx->iabjyx", torch.eye(3), _TAPS, _TAPS).flatten(0, 2)
)


def average_pool(x: Tensor, window: int | tuple[int, int], stride: int | None = None) -> Tensor:
    """The mean of each window. Apple's GPUs get this gradient wrong in the channels-last layout."""
    if (
        torch.compiler.is_exporting()
        and stride is None
        and isinstance(window, int)
        and window.bit_count() == 1
    ):
        for _ in range(window.bit_length() - 1):  # Equivalent, and faster on ONNX Runtime.
            x = _resize_bilinear(x, 0.5, x.shape[2] // 2, x.shape[3] // 2)
        return x
    return F.avg_pool2d(x.contiguous(), window, stride)


def upsample_bilinear(x: Tensor, factor: int = 2) -> Tensor:
    return _resize_bilinear(x, factor, factor * x.shape[2], factor * x.shape[3])


def high_pass(factor: int, x: Tensor) -> Tensor:
    """A Laplacian pyramid level: the detail that downsampling by `factor` removes."""
    return x - upsample_bilinear(average_pool(x, factor), factor)


def approximate_gaussian_blur(x: Tensor, sigma: int) -> Tensor:
    """Approximate a Gaussian blur of `sigma` pixels, at a cost that does not grow with `sigma`."""
    reduced = F.pad(average_pool(x, sigma), (1, 1, 1, 1), "replicate")
    kernel = _BINOMIAL_KERNEL.get_tensor(x.device).to(x.dtype).expand(x.shape[1], 1, 3, 3)
    with disable_autocast(x.device):
        return upsample_bilinear(F.conv2d(reduced, kernel, groups=x.shape[1]), sigma)


def upsample_to_phases(image: Tensor) -> Tensor:
    """For a pixel shuffle: RGB enlarged without blur, so that each 2x2 square averages to its pixel."""
    return F.conv2d(F.pad(image, (2, 2, 2, 2), "replicate"), _UPSAMPLING_KERNEL.get_tensor(image.device))


def _resize_bilinear(x: Tensor, factor: float, height: int, width: int) -> Tensor:
    if not torch.onnx.is_in_onnx_export():
        return F.interpolate(x, scale_factor=factor, mode="bilinear")
    # The exporter would spend a quarter of its time inferring this operator's output shapes.
    inputs, shape = [x, None, torch.tensor([1.0, 1.0, factor, factor])], (*x.shape[:2], height, width)
    return torch.onnx.ops.symbolic("Resize", inputs, {"mode": "linear"}, dtype=x.dtype, shape=shape)
