"""The forward pass of a training step, and the loss terms of `LossWeights`."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stylekit.config.schema import Config
from stylekit.errors import ConfigError
from stylekit.models.base import Network, pad_to_stride
from stylekit.models.efdm import EFDMNetwork
from stylekit.models.painter.networks import PainterNetwork, UniversalNetwork
from stylekit.models.painter.stages import GatedImage, PatchGuidedNetwork
from stylekit.models.pretrained import load_pretrained, read_weights
from stylekit.models.spec import NOISE_TABLE_SHAPE
from stylekit.models.vgg import VGG
from stylekit.models.vit import INPUT_SCALE, PROBE_PATH, load_vit
from stylekit.ops import losses
from stylekit.ops.matcher_switches import MATCHER_SWITCHES
from stylekit.ops.matching import MATCHERS
from stylekit.ops.matching.sampling import sample_evenly
from stylekit.ops.pyramids import average_pool, upsample_bilinear
from stylekit.utils.devices import DeviceConstant, autocast, to_device

_FEATURE_SAMPLE_COUNT = 512  # Positions per layer for `distribution_root`.
_COLOR_SAMPLE_COUNT = 4096
_BOTTLENECK_LAYER = "relu4_1"
_BROAD_TERMS = {"broad_gram_share", "broad_correlation"}  # Computed at half resolution.
_REQUIRED_ARCHITECTURES = {
    "matched_content": "efdm",
    "reconstruction": "universal",
    "distillation": "universal",
}


@dataclass
class FeatureBatch:
    """Images, with their VGG features and Gram matrices by layer name."""

    images: Tensor
    features: dict[str, Tensor]
    grams: dict[str, Tensor]

    def __getitem__(self, rows: slice) -> FeatureBatch:
        features, grams = (
            {layer: x[rows] for layer, x in part.items()} for part in (self.features, self.grams)
        )
        return FeatureBatch(self.images[rows], features, grams)


def validate_objective(config: Config) -> None:
    """Reject loss terms and model keys that do not apply to the architecture."""
    weights, model = _get_active_weights(config), config.model
    if not weights:
        raise ConfigError("loss.weights has no term above 0; start from a packaged config, such as coco.yaml")
    for key in ("collage", "hidden"):
        if getattr(model, key) and model.architecture in ("efdm", "cbam"):
            raise ConfigError(f"model.{key} does not apply to model.architecture {model.architecture}")
    if (model.residual or not config.loss.repaint) and model.architecture != "painter":
        raise ConfigError(
            "model.residual and loss.repaint are only for model.architecture painter, "
            f"not {model.architecture}"
        )
    for term, architecture in _REQUIRED_ARCHITECTURES.items():
        if term in weights and model.architecture != architecture:
            raise ConfigError(
                f"loss.weights.{term} is only for model.architecture {architecture}, "
                f"not {model.architecture}; remove it from the config"
            )


def _get_active_weights(config: Config) -> dict[str, float]:
    return {term: weight for term, weight in msgspec.structs.asdict(config.loss.weights).items() if weight}


class Objective(nn.Module):
    def __init__(self, network: Network, config: Config, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.config, self.dtype = network, config.loss, dtype
        self.weights, network.dtype = _get_active_weights(config), dtype
        if isinstance(network, PainterNetwork):
            network.finish.requires_grad_(config.loss.repaint)
        layers: set[str] = {*config.loss.content_layers, *config.loss.style_layers}
        self.broad_layers = config.loss.broad_layers if self.weights.keys() & _BROAD_TERMS else ()
        layers |= {*self.broad_layers, *([_BOTTLENECK_LAYER] if "distillation" in self.weights else [])}
        self.predictor = (
            nn.Conv2d(network.config.widths[-1], 512, 1) if "distillation" in self.weights else None
        )
        self.vit = load_vit(config.vit) if self.weights.keys() & {"semantic", "painted"} else None
        if "painted" in self.weights:
            self.probe = DeviceConstant(read_weights(PROBE_PATH)["weight"])
        if isinstance(network, EFDMNetwork):  # As in the paper, the encoder is the loss network too.
            self.vgg = network.encoder
            if max(layers) > _BOTTLENECK_LAYER:
                raise ConfigError(
                    f"loss layer {max(layers)} is deeper than {_BOTTLENECK_LAYER}, the last of efdm"
                )
            self.vgg.layers |= layers
        else:
            self.vgg = load_pretrained(VGG("vgg16", layers), config.vgg, config.loss.normalise)

    def extract_features(self, images: Tensor) -> FeatureBatch:
        """Extract the features of training inputs, at the resolution of the losses."""
        return self._build_feature_batch(images if self.config.repaint else average_pool(images, 2))

    def _build_feature_batch(self, images: Tensor) -> FeatureBatch:
        images = images.float()
        features, grams = self._run_vgg(images), dict[str, Tensor]()
        if self.weights.keys() & {"gram", "gram_root", "gram_share"}:
            # `gram_share` is a ratio, for which bfloat16 suffices and is several times faster.
            needs_float32 = not self.weights.keys().isdisjoint({"gram", "gram_root"})
            grams = {
                layer: losses.compute_gram(features[layer].float() if needs_float32 else features[layer])
                for layer in self.config.style_layers
            }
        if self.broad_layers:
            half = self._run_vgg(average_pool(images, 2))
            features |= {f"broad {layer}": half[layer] for layer in self.broad_layers}
            grams |= {f"broad {layer}": losses.compute_gram(half[layer]) for layer in self.broad_layers}
        if self.vit:
            with autocast(images.device, self.dtype):
                features["vit"] = self.vit(images, INPUT_SCALE * (1 if self.config.repaint else 2))
        return FeatureBatch(images, features, grams)

    def forward(self, content: FeatureBatch, style: FeatureBatch, step: int) -> dict[str, Tensor]:
        """Return each active term, weighted, in float32 whatever the networks' precision."""
        terms = self._build_terms(
            content, style, self._build_feature_batch(self.stylize_batch(content, style, step))
        )
        return {name: weight * terms[name]().mean() for name, weight in self.weights.items()}

    def stylize_batch(self, content: FeatureBatch, style: FeatureBatch, step: int) -> Tensor:
        network = self.network
        if isinstance(network, PatchGuidedNetwork):
            stylize = _stylize_and_upscale if self.config.repaint else stylize_half_resolution
            return stylize(network, content.images, style.images, step)
        with autocast(content.images.device, self.dtype):
            if isinstance(network, EFDMNetwork):
                return network.decode(self._match_features(content, style))
            images = pad_to_stride(content.images, network.spec.stride, network.spec.min_side)
            output = network.stylize(images.contiguous(memory_format=torch.channels_last)).image
            return output[..., : content.images.shape[2], : content.images.shape[3]]

    def _run_vgg(self, images: Tensor) -> dict[str, Tensor]:
        with autocast(images.device, self.dtype):
            return self.vgg(images.contiguous(memory_format=torch.channels_last))

    def _match_features(self, content: FeatureBatch, style: FeatureBatch) -> Tensor:
        return MATCHERS[self.network.config.matcher](
            *(x.features[_BOTTLENECK_LAYER].float() for x in (content, style))
        )

    def _build_terms(
        self, content: FeatureBatch, style: FeatureBatch, output: FeatureBatch
    ) -> dict[str, Callable[[], Tensor]]:
        """Return a function for each term of `LossWeights`, so that only the active ones are computed."""
        network, matcher, image = self.network, self.network.config.matcher, output.images

        def sum_content_layers(distance: Callable[[Tensor, Tensor], Tensor]) -> Callable[[], Tensor]:
            pairs = [
                (output.features[layer], content.features[layer]) for layer in self.config.content_layers
            ]
            return lambda: torch.stack([distance(x.float(), y.float()) for x, y in pairs]).sum(0)

        def sum_style_layers(distance: Callable[[str], Tensor]) -> Callable[[], Tensor]:
            return lambda: torch.stack(list(map(distance, self.config.style_layers))).sum(0)

        def sum_broad_layers(distance: Callable[[str], Tensor]) -> Callable[[], Tensor]:
            return lambda: torch.stack([distance(f"broad {layer}") for layer in self.broad_layers]).sum(0)

        def compare_pixels(distance: Callable[[Tensor, Tensor], Tensor]) -> Callable[[], Tensor]:
            pair = image, content.images
            return lambda: distance(*(pair if self.config.repaint else map(upsample_bilinear, pair)))

        def compute_gram_mse(layer: str) -> Tensor:
            return losses.mse_loss(output.grams[layer], style.grams[layer])

        def compute_gram_share(layer: str) -> Tensor:
            return losses.relative_gram_distance(*(x.grams[layer] for x in (output, content, style)))

        def compute_distribution_loss(layer: str, get_values: Callable[[Tensor], Tensor]) -> Tensor:
            return losses.distribution_loss(
                get_values(output.features[layer]), get_values(style.features[layer]), matcher
            )

        def compute_color_loss() -> Tensor:
            source, target = (sample_evenly(x, _COLOR_SAMPLE_COUNT)[..., None] for x in (image, style.images))
            return losses.color_loss(source, target)

        def compute_reconstruction_loss() -> Tensor:
            assert isinstance(network, UniversalNetwork)
            half = average_pool(_pad_images(style.images), 2)
            return (network.trace_style(half, nn.Identity(), nn.Identity()) - half).abs()

        def compute_distillation_loss(batch: FeatureBatch) -> Tensor:
            assert isinstance(network, UniversalNetwork) and self.predictor is not None
            half = average_pool(_pad_images(batch.images), 2)
            predicted = self.predictor(network.encode_inputs(half, torch.zeros_like(half))[-1])
            target = F.interpolate(
                batch.features[_BOTTLENECK_LAYER].float().sqrt(), predicted.shape[2:], mode="bilinear"
            )
            return losses.mse_loss(predicted, target)

        # Roots restore the features' scale, so that a high-contrast style does not dominate a batch.
        return {
            "content": sum_content_layers(losses.mse_loss),
            "matched_content": lambda: losses.mse_loss(
                output.features[_BOTTLENECK_LAYER].float(), self._match_features(content, style)
            ),
            "standardised_content": sum_content_layers(
                lambda x, y: losses.mse_loss(*map(losses.standardize_features, (x, y)))
            ),
            "correlation": sum_content_layers(losses.correlation_loss),
            "broad_correlation": sum_broad_layers(
                lambda layer: losses.correlation_loss(*(x.features[layer].float() for x in (output, content)))
            ),
            "semantic": lambda: losses.semantic_loss(output.features["vit"], content.features["vit"]),
            "painted": lambda: losses.painted_loss(
                output.features["vit"], self.probe.get_tensor(image.device)
            ),
            "halo": compare_pixels(losses.halo_loss),
            "blotch": compare_pixels(losses.blotch_loss),
            "structure": lambda: losses.structure_loss(image, content.images),
            "outline": compare_pixels(losses.outline_loss),
            "gram": sum_style_layers(
                lambda layer: compute_gram_mse(layer) / style.grams[layer].shape[1] ** 2
            ),
            "gram_root": sum_style_layers(lambda layer: (compute_gram_mse(layer) + 1e-8) ** 0.25),
            "gram_share": sum_style_layers(compute_gram_share),
            "broad_gram_share": sum_broad_layers(compute_gram_share),
            "distribution": sum_style_layers(lambda layer: compute_distribution_loss(layer, Tensor.float)),
            "distribution_root": sum_style_layers(
                lambda layer: (
                    compute_distribution_loss(layer, lambda x: sample_evenly(x, _FEATURE_SAMPLE_COUNT)) + 1e-8
                ).sqrt()
            ),
            "colour": lambda: (compute_color_loss() + 1e-8).sqrt(),
            "reconstruction": compute_reconstruction_loss,
            "distillation": lambda: torch.cat([compute_distillation_loss(x) for x in (style, content)]),
            "out_of_range": lambda: losses.range_loss(image),
            # The `stylize` stage has a pixel shuffle of its own, at half resolution.
            "grid": lambda: losses.grid_loss(image) + losses.grid_loss(average_pool(image, 2)),
        }


def _stylize_and_upscale(network: PatchGuidedNetwork, contents: Tensor, styles: Tensor, step: int) -> Tensor:
    """Run the stages in the same order as inference."""
    height, width = contents.shape[2:]
    contents, styles, noise_table = (
        _pad_images(contents),
        _pad_images(styles),
        _sample_noise(step, contents.device),
    )
    stylized = _run_stylize_stage(network, average_pool(contents, 2), average_pool(styles, 2), noise_table)
    patches = network.extract_patches(styles, styles.new_ones(len(styles), 1, 1, 1))
    image = network.upscale(*stylized, losses.compute_luminance(contents), *patches, noise_table).image
    return image[..., :height, :width]


def stylize_half_resolution(
    network: PatchGuidedNetwork, contents: Tensor, styles: Tensor, step: int
) -> Tensor:
    """For inputs that are already at half the working resolution."""
    height, width = contents.shape[2:]
    padded = _pad_images(contents, 2), _pad_images(styles, 2)
    return _run_stylize_stage(network, *padded, _sample_noise(step, contents.device)).image[
        ..., :height, :width
    ]


def _run_stylize_stage(
    network: PatchGuidedNetwork, contents: Tensor, styles: Tensor, noise_table: Tensor
) -> GatedImage:
    """With `detail` at 0.5, where it has no effect."""
    ones = contents.new_ones(1, 1, 1, 1)
    weight = ones.expand(len(styles), -1, -1, -1)
    return network.stylize(
        contents,
        ones,
        0 * ones,
        *network.encode_style(styles, weight, weight),
        noise_table,
        to_device(MATCHER_SWITCHES[network.config.matcher], contents.device).float(),
        contents.new_full((), 0.5),
    )


def _sample_noise(step: int, device: torch.device) -> Tensor:
    return to_device(torch.randn(NOISE_TABLE_SHAPE, generator=torch.Generator().manual_seed(step)), device)


def _pad_images(images: Tensor, downscale: int = 1) -> Tensor:
    """Pad as inference does, for images that are `downscale` times smaller than the working resolution."""
    spec = PatchGuidedNetwork.spec
    return pad_to_stride(images.contiguous(), spec.stride // downscale, spec.min_side // downscale)
