"""The metrics of one result. VGG-16 is used as published, so that scores are comparable across tools."""

import math
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from stylekit.config.schema import STYLE_LAYERS
from stylekit.evaluation.held_out import HeldOutFeatures, HeldOutNetworks
from stylekit.models.base import pad_to_stride
from stylekit.models.pretrained import load_pretrained, read_weights
from stylekit.models.serialization import compute_digest
from stylekit.models.spec import MIN_SIDE, STRIDE
from stylekit.models.vgg import VGG
from stylekit.ops import losses
from stylekit.ops.conversion import to_tensor

_CONTENT_LAYER = "relu4_1"
_LPIPS_LAYERS = ("relu1_2", "relu2_2", "relu3_3", "relu4_3", "relu5_3")


def compute_psnr(x: Tensor, y: Tensor) -> float:
    error = losses.mse_loss(x, y).item()
    return -10 * math.log10(error) if error else math.inf


def compute_ssim(x: Tensor, y: Tensor) -> float:
    """The mean over R, G and B, with a 7x7 uniform window: scikit-image's defaults."""
    luminance, structure = losses.compute_ssim_maps(x.cpu().double(), y.cpu().double())
    return (luminance * structure).mean().item()


def compute_style_distance(result: list[Tensor], content: list[Tensor], style: list[Tensor]) -> float:
    """The Gram distance relative to the content's, so that all layers and styles weigh equally."""
    ratios = _compute_gram_errors(result, style) / _compute_gram_errors(content, style).clamp_min(1e-20)
    return ratios.sqrt().mean().item()


@dataclass
class ImageFeatures:
    pixels: Tensor
    features: dict[str, Tensor]
    grams: list[Tensor]
    held_out: HeldOutFeatures | None


class Scorer:
    def __init__(self, device: torch.device, vgg_file: str | None = None, held_out: bool = False) -> None:
        self.device, self.held_out = device, HeldOutNetworks(device) if held_out else None
        self.vgg = load_pretrained(VGG("vgg16", STYLE_LAYERS + _LPIPS_LAYERS), vgg_file, normalise=False)
        self.digests = {"vgg16": compute_digest(self.vgg.convs.state_dict())} | (
            self.held_out.digests if self.held_out else {}
        )
        self.vgg.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # The channel weights that Zhang et al. fitted to human judgments ship in their package.
        lpips_state = read_weights(Path(str(distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth"))))
        self.lpips_weights = [
            lpips_state[f"lin{n}.model.1.weight"].to(device) for n in range(len(_LPIPS_LAYERS))
        ]

    @torch.inference_mode()
    def extract_features(self, image: Image.Image) -> ImageFeatures:
        pixels = to_tensor(image, self.device)
        features = self.vgg(pixels if min(image.size) >= 16 else pad_to_stride(pixels, STRIDE, MIN_SIDE))
        grams = [losses.compute_gram(features[layer]) for layer in STYLE_LAYERS]
        held_out = self.held_out.extract_features(image, pixels) if self.held_out else None
        return ImageFeatures(pixels, features, grams, held_out)

    @torch.inference_mode()
    def compute_scores(
        self, result: ImageFeatures, content: ImageFeatures, style: ImageFeatures
    ) -> dict[str, float]:
        distributions = (
            losses.distribution_loss(result.features[n], style.features[n]) for n in STYLE_LAYERS
        )
        scores = {
            "style_distance": compute_style_distance(result.grams, content.grams, style.grams),
            "psnr": compute_psnr(result.pixels, content.pixels),
            "ssim": compute_ssim(result.pixels, content.pixels),
            "lpips": self.compute_lpips(result, content),
            "content_loss": losses.mse_loss(
                result.features[_CONTENT_LAYER], content.features[_CONTENT_LAYER]
            ).item(),
            "gram_loss": _compute_gram_errors(result.grams, style.grams).sum().item(),
            "efdm_loss": sum(loss.item() for loss in distributions),
        }
        if result.held_out and content.held_out and style.held_out:
            scores["style_resnet"] = compute_style_distance(
                result.held_out.grams, content.held_out.grams, style.held_out.grams
            )
            scores["painted"] = (
                result.held_out.painted_probabilities[content.held_out.detail_mask].mean().item()
            )
            scores["likeness"] = (
                F.cosine_similarity(result.held_out.patches, content.held_out.patches).mean().item()
            )
        return scores

    def compute_lpips(self, x: ImageFeatures, y: ImageFeatures) -> float:
        total = 0.0
        for layer, weight in zip(_LPIPS_LAYERS, self.lpips_weights, strict=True):
            difference = F.normalize(x.features[layer], eps=1e-10) - F.normalize(y.features[layer], eps=1e-10)
            total += (difference.square_().mean((2, 3), keepdim=True) * weight).sum().item()
        return total


def _compute_gram_errors(x: list[Tensor], y: list[Tensor]) -> Tensor:
    """For each layer, the MSE between Gram matrices divided by C·H·W."""
    return torch.cat([losses.mse_loss(a, b) / a.shape[1] ** 2 for a, b in zip(x, y, strict=True)])
