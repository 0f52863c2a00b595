"""Fits the linear probes of the `painted` metric on frozen DINOv2-small tokens.

    python scripts/fit_painted_probe.py --photos DIR [DIR ...] --paintings DIR [DIR ...]

Two thirds of the photos are filtered with a painting, so that a filtered photo does not score as a painting.
Every fifth file is held out from the fit, and gives the accuracy that is printed.
"""

import argparse
from pathlib import Path
from random import Random

import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image, ImageFilter
from skimage.exposure import match_histograms
from torch import Tensor
from tqdm import trange

from stylekit.evaluation.held_out import HUB_FILES, extract_patch_tokens, load_dino
from stylekit.evaluation.painted import PROBE_PATH, PaintedProbe, apply_high_pass
from stylekit.io.image.discovery import find_images
from stylekit.ops.conversion import to_tensor

CROP_SIDE = 196  # 14 patches.
SHORT_SIDE_RANGE = 240, 320  # Around the 280 pixels at which `evaluate` scores.
TOKENS_PER_CROP = 48
HOLD_OUT_INTERVAL = 5
WEIGHT_DECAY = 2e-3
# In rotation, so that half of the crops are paintings.
KINDS = "painting", "photo", "painting", "toned photo", "painting", "textured photo"


def sample_crop(files: list[Path], random: Random) -> Tensor:
    """A grayscale crop. Both classes get blur and noise, so that neither identifies a class."""
    image = Image.open(random.choice(files)).convert("L")
    side = min(image.size) * CROP_SIDE / random.uniform(*SHORT_SIDE_RANGE)
    left, top = (random.uniform(0, length - side) for length in image.size)
    image = image.resize((CROP_SIDE,) * 2, Image.Resampling.LANCZOS, (left, top, left + side, top + side))
    if random.random() < 0.25:
        image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.5, 2)))
    gray = to_tensor(image)
    return gray + random.uniform(0, 0.04) * torch.randn_like(gray) if random.random() < 0.25 else gray


def sample_example(kind: str, photos: list[Path], paintings: list[Path], random: Random) -> Tensor:
    if kind == "photo":
        return sample_crop(photos, random)
    painting = sample_crop(paintings, random)
    if kind == "painting":
        return painting
    photo = sample_crop(photos, random)
    matched = torch.from_numpy(match_histograms(photo.numpy(), painting.numpy()))
    photo = torch.lerp(photo, matched, random.random())
    if kind == "textured photo":
        photo = photo + random.uniform(0.3, 1) * apply_high_pass(painting, random.randrange(5, 27, 2))
    return photo.clamp(0, 1)


@torch.no_grad()
def build_dataset(
    dino: torch.nn.Module, photos: list[Path], paintings: list[Path], crop_count: int, random: Random
) -> tuple[Tensor, list[str]]:
    """The tokens (crops, layers, TOKENS_PER_CROP, channels), and each crop's kind."""
    kinds, samples = [KINDS[index % len(KINDS)] for index in range(crop_count)], []
    for index in trange(crop_count, unit="crop", disable=None):
        tokens = extract_patch_tokens(dino, sample_example(kinds[index], photos, paintings, random))
        samples.append(tokens[:, random.sample(range(tokens.shape[1]), TOKENS_PER_CROP)])
    return torch.stack(samples), kinds


def fit_probe(tokens: Tensor, labels: Tensor) -> PaintedProbe:
    """L2-regularized logistic regression on standardized tokens. The result takes raw tokens."""
    std, mean = torch.std_mean(tokens, (0, 2))
    standardized = (tokens - mean[:, None]) / std[:, None]
    probe = PaintedProbe(*mean.shape)
    optimizer = torch.optim.LBFGS(probe.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = probe(standardized)
        loss = F.binary_cross_entropy_with_logits(logits, labels[:, None, None].float().expand_as(logits))
        loss = loss + WEIGHT_DECAY * probe.weight.square().sum(1).mean()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    probe.requires_grad_(False)
    probe.weight.div_(std)
    probe.bias.sub_((probe.weight * mean).sum(1))
    return probe


def split_files(directories: list[Path]) -> tuple[list[Path], list[Path]]:
    """The training files and the held-out files."""
    files = [file for directory in directories for file in sorted(find_images(directory))]
    return [file for index, file in enumerate(files) if index % HOLD_OUT_INTERVAL], files[::HOLD_OUT_INTERVAL]


def label_paintings(kinds: list[str]) -> Tensor:
    return torch.tensor([kind == "painting" for kind in kinds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=Path, nargs="+", required=True, metavar="DIR")
    parser.add_argument("--paintings", type=Path, nargs="+", required=True, metavar="DIR")
    parser.add_argument(
        "--crops", type=int, default=1200, help="training crops; a quarter as many are held out"
    )
    parser.add_argument("--output", type=Path, default=PROBE_PATH)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    random, dino = Random(0), load_dino(HUB_FILES["dinov2"])
    photos, held_out_photos = split_files(arguments.photos)
    paintings, held_out_paintings = split_files(arguments.paintings)

    tokens, kinds = build_dataset(dino, photos, paintings, arguments.crops, random)
    probe = fit_probe(tokens, label_paintings(kinds))
    arguments.output.write_bytes(safetensors.torch.save(probe.state_dict()))

    tokens, kinds = build_dataset(dino, held_out_photos, held_out_paintings, arguments.crops // 4, random)
    probabilities = probe.predict_probabilities(tokens).mean(1)
    is_correct = (probabilities > 0.5) == label_paintings(kinds)
    print(f"held-out accuracy: {is_correct.float().mean():.1%} of {len(kinds)} crops")
    for kind in dict.fromkeys(kinds):
        mask = torch.tensor([other == kind for other in kinds])
        print(
            f"{kind}: {is_correct[mask].sum()} of {mask.sum()} correct, "
            f"mean probability {probabilities[mask].mean():.2f}"
        )


if __name__ == "__main__":
    main()
