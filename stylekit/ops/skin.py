"""The skin mask that the `painter` architecture's stored weights were trained with."""

from torch import Tensor


def compute_skin_hue_mask(image: Tensor) -> Tensor:
    """(N, 1, H, W), by hue alone. It also selects wood and sand."""
    red, green, blue = (image / (image.sum(1, keepdim=True) + 0.06)).split(1, 1)
    warmth, greenness = red - blue, green - 0.42 * red - 0.58 * blue
    is_warm = (warmth / 0.06 - 0.2).minimum(5 - warmth / 0.1)
    return is_warm.minimum((0.018 + 0.2 * warmth - greenness.abs()) / 0.02).clamp(0, 1)
