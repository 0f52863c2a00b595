"""Prints each matcher's error in the moments of VGG features, relative to the style's, and its time."""

import time
from itertools import product
from pathlib import Path
from statistics import median

import torch
from PIL import Image, ImageOps
from torch import Tensor

from stylekit.models.pretrained import load_pretrained
from stylekit.models.vgg import VGG
from stylekit.ops.conversion import to_tensor
from stylekit.ops.matching import MATCHERS

EXAMPLES = Path(__file__).parents[1] / "examples"
CONTENTS = ("astronaut", "chelsea", "coffee", "rocket")
STYLES = ("cafe_terrace", "church_at_auvers", "langlois_bridge", "night_cafe")


def compute_moments(features: Tensor) -> Tensor:
    """Each channel's mean, standard deviation, skewness and kurtosis, (4, C)."""
    rows = features[0].flatten(1).double()
    std, mean = torch.std_mean(rows, 1, keepdim=True)
    z_scores = (rows - mean) / std.clamp_min(1e-9)
    return torch.stack([mean[:, 0], std[:, 0], z_scores.pow(3).mean(1), z_scores.pow(4).mean(1)])


@torch.inference_mode()
def main() -> None:
    vgg = load_pretrained(VGG("vgg16", ["relu4_1"]))

    def extract_features(name: str) -> Tensor:
        square = ImageOps.fit(Image.open(EXAMPLES / f"{name}.jpg"), (512, 512))
        return vgg(to_tensor(square))["relu4_1"].contiguous()

    pairs = list(product(map(extract_features, CONTENTS), map(extract_features, STYLES)))
    print("| Matcher | Mean | Std | Skewness | Kurtosis | Time |\n|---|---|---|---|---|---|")
    for name, matcher in [("none", lambda x, _: x), *MATCHERS.items()]:
        errors, times = [], []
        for content, style in pairs:
            start = time.perf_counter()
            matched = matcher(content, style)
            times.append(time.perf_counter() - start)
            expected = compute_moments(style)
            errors.append((compute_moments(matched) - expected).abs().sum(1) / expected.abs().sum(1))
        cells = " | ".join(f"{error:.1%}" for error in torch.stack(errors).mean(0))
        print(f"| `{name}` | {cells} | {median(times) * 1000:.0f} ms |")


if __name__ == "__main__":
    main()
