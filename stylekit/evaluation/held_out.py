"""ResNet-50 and DINOv2, which training never uses, so that a model cannot overfit to their metrics."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from stylekit.errors import ModelError, wrap_errors
from stylekit.evaluation import painted
from stylekit.models.pretrained import HubFile, download_file, download_weights, read_weights
from stylekit.models.serialization import compute_digest
from stylekit.models.vgg import IMAGENET_MEAN, IMAGENET_STD
from stylekit.ops import losses
from stylekit.ops.conversion import to_tensor

# Both are under the Apache 2.0 license.
HUB_FILES = {
    "resnet50": HubFile(
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    "dinov2": HubFile(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
}
MAX_ASPECT_RATIO = 16  # The cost of attention is quadratic in the aspect ratio.
_SHORT_SIDE_PATCHES = 20
_INTERMEDIATE_BLOCKS = 6, 9


@dataclass
class HeldOutFeatures:
    grams: list[Tensor]  # Of ResNet-50's stem and first three stages.
    patches: Tensor  # DINOv2's last patch tokens minus their mean: (patches, channels).
    painted_probabilities: Tensor  # (patches,)
    detail_mask: Tensor  # (patches,)


class HeldOutNetworks:
    def __init__(self, device: torch.device) -> None:
        if not find_spec("transformers"):
            raise ModelError(
                "--held-out needs transformers, which the held-out extra has; "
                "install it with: pip install transformers"
            )
        self.device, self.digests = device, {name: str(file.sha256) for name, file in HUB_FILES.items()}
        self._stages = _load_resnet(HUB_FILES["resnet50"]).to(device).eval()
        self._dino = load_dino(HUB_FILES["dinov2"]).to(device).eval()
        state = read_weights(painted.PROBE_PATH)
        self._probe = painted.PaintedProbe(*state["weight"].shape).to(device)
        self._probe.load_state_dict(state)
        self.digests["painted_probe"] = compute_digest(state)

    def extract_features(self, image: Image.Image, pixels: Tensor) -> HeldOutFeatures:
        """`pixels` is `image` as a tensor on `self.device`."""
        x, grams = _normalize_pixels(pixels), []
        for stage in self._stages:
            grams.append(losses.compute_gram(x := stage(x)))
        patch_size: int = self._dino.config.patch_size
        width, height = (
            round(_SHORT_SIDE_PATCHES * side / min(image.size)) * patch_size for side in image.size
        )
        gray = to_tensor(image.resize((width, height), Image.Resampling.LANCZOS).convert("L"), self.device)
        tokens = extract_patch_tokens(self._dino, gray)
        return HeldOutFeatures(
            grams,
            patches=tokens[-1] - tokens[-1].mean(0),
            painted_probabilities=self._probe.predict_probabilities(tokens),
            detail_mask=painted.select_detailed_patches(gray, patch_size),
        )


def extract_patch_tokens(dino: Any, gray: Tensor) -> Tensor:
    """The tokens (3, patches, channels) of one image after blocks 6 and 9, and after the final norm.

    The input is grayscale at a fixed contrast, so that a change of palette does not change the metrics.
    """
    std, mean = torch.std_mean(gray)
    standardized = 0.5 + 0.2 * (gray - mean) / (std + 0.02)
    outputs = dino(_normalize_pixels(standardized), output_hidden_states=True)
    layers = [*(outputs.hidden_states[block] for block in _INTERMEDIATE_BLOCKS), outputs.last_hidden_state]
    return torch.stack([layer[0, 1:] for layer in layers])  # Without the class token.


def _normalize_pixels(pixels: Tensor) -> Tensor:
    """ImageNet normalization of RGB or grayscale `pixels`."""
    mean, std = (pixels.new_tensor(values).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD))
    return (pixels - mean) / std


def _load_resnet(source: HubFile) -> nn.Sequential:
    from torchvision.models import resnet50

    network = resnet50()
    network.load_state_dict(read_weights(download_weights(source)))
    stem = nn.Sequential(network.conv1, network.bn1, network.relu)
    return nn.Sequential(stem, nn.Sequential(network.maxpool, network.layer1), network.layer2, network.layer3)


def load_dino(source: HubFile) -> Any:
    from transformers import Dinov2Model
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    download_file(source, "config.json")
    with wrap_errors(ModelError, f"load {source.repository}"):
        return Dinov2Model.from_pretrained(download_weights(source).parent)
