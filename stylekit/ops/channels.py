"""Operations across the channels of (N, C, H, W) tensors.

Each has an equivalent form for export, which ONNX Runtime runs several times faster than its own operator.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_channel_mean(x: Tensor) -> Tensor:
    if not torch.compiler.is_exporting():
        return x.mean(1, keepdim=True)
    return (torch.full((1, x.shape[1]), 1 / x.shape[1]) @ x.flatten(2)).unflatten(2, x.shape[2:])


def compute_channel_max(x: Tensor) -> Tensor:
    while torch.compiler.is_exporting() and x.shape[1] % 2 == 0:
        x = torch.maximum(*x.chunk(2, 1))
    return x.amax(1, keepdim=True) if x.shape[1] > 1 else x


def shuffle_pixels(phases: Tensor) -> Tensor:
    """Each four channels become the 2x2 blocks of one."""
    if not torch.compiler.is_exporting():
        return F.pixel_shuffle(phases, 2)
    count, channels, height, width = phases.shape
    rows = phases.reshape(-1, 2, height * width).mT.reshape(-1, 2, height, 2 * width)
    return rows.transpose(1, 2).reshape(count, channels // 4, 2 * height, 2 * width)
