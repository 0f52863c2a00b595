"""Fits the linear probe of the `painted` loss on frozen ViT-S/16 tokens.

Each photo takes some of a painting's tones, and every other one its fine detail too, so that a filtered photo
does not count as a painting. The `painted` metric has another probe, on a network that training never uses.
"""

from pathlib import Path
from random import Random

import click
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from stylekit import efdm
from stylekit.io.image.discovery import find_images
from stylekit.models.vit import INPUT_SCALE, PROBE_PATH, load_vit
from stylekit.ops.pyramids import approximate_gaussian_blur
from stylekit.training.data import ImageSampler, to_batch

PAIR_COUNT, VALIDATION_PAIR_COUNT, TOKENS_PER_CROP = 500, 60, 32
WEIGHT_DECAY = 0.01
_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@torch.no_grad()
def build_dataset(samplers: list[ImageSampler]) -> Tensor:
    """(pairs, 2, layers, tokens, C + 1): a photo's and a painting's tokens, with a 1 for the bias."""
    vit, rng, pairs = load_vit(), Random(0), []
    for index in range(PAIR_COUNT):
        photo, painting = (
            to_batch(sampler.sample_image(rng, set()), torch.device("cpu")).mean(1, keepdim=True)
            for sampler in samplers
        )
        photo = photo.lerp(efdm(photo, painting), rng.random())
        if index % 2:
            detail = painting - approximate_gaussian_blur(painting, rng.choice([2, 4, 8]))
            photo = photo + rng.uniform(0.3, 1) * detail
        tokens = vit(torch.cat([photo.clamp(0, 1), painting]).expand(-1, 3, -1, -1), INPUT_SCALE)
        pairs.append(tokens[:, :, rng.sample(range(tokens.shape[2]), TOKENS_PER_CROP)])
    return F.pad(torch.stack(pairs), (0, 1), value=1)


def compute_margins(tokens: Tensor, weight: Tensor) -> Tensor:
    """Positive where the probe is right."""
    return torch.einsum("nkltc,lc->lntk", tokens, weight) * torch.tensor([-1, 1])


@click.command(help=__doc__)
@click.option("--photos", type=_DIRECTORY, multiple=True, required=True)
@click.option("--paintings", type=_DIRECTORY, multiple=True, required=True)
def main(photos: tuple[Path, ...], paintings: tuple[Path, ...]) -> None:
    file_lists = ([file for path in paths for file in find_images(path)] for paths in (photos, paintings))
    tokens = build_dataset([ImageSampler(files, (300, 600), 256, None) for files in file_lists])
    validation, training = tokens[:VALIDATION_PAIR_COUNT], tokens[VALIDATION_PAIR_COUNT:]
    weight = torch.zeros(tokens.shape[2], tokens.shape[4], requires_grad=True)
    optimizer = torch.optim.LBFGS([weight], max_iter=60, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = F.softplus(-compute_margins(training, weight)).flatten(1).mean(1).sum()
        (loss := loss + WEIGHT_DECAY * weight[:, :-1].square().sum()).backward()
        return loss

    optimizer.step(compute_loss)
    print("Accuracy by layer:", (compute_margins(validation, weight) > 0).flatten(1).float().mean(1).tolist())
    PROBE_PATH.write_bytes(safetensors.torch.save({"weight": weight.detach()}))


if __name__ == "__main__":
    main()
