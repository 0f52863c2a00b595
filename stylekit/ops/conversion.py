"""Conversion between PIL images and tensors: float RGB in 0-1, NCHW, stored channels-last."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def to_tensor(image: Image.Image, device: torch.device | str = "cpu") -> Tensor:
    """(1, channels, H, W)."""
    pixels = torch.from_numpy(np.array(image)).to(device)
    return pixels.view(1, image.height, image.width, -1).permute(0, 3, 1, 2).float().div_(255)


def to_image(tensor: Tensor) -> Image.Image:
    """From (1, 3, H, W). Clamped first, because a cast would wrap 260 to 4."""
    pixels = tensor[0].detach().float().mul(255).round_().clamp_(0, 255).to(torch.uint8)
    return Image.fromarray(pixels.permute(1, 2, 0).contiguous().cpu().numpy())
